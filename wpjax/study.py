"""The study: classify every frame, fit each method, predict from the anchors, and score."""

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import filelock

from wpjax import identity, report
from wpjax.errors import InputError
from wpjax.methods import MethodChoice, resolve_methods
from wpjax.methods.interface import Method
from wpjax.networks.checkpoint import DEFAULT_MODEL, load_model
from wpjax.networks.devices import on_cpu
from wpjax.networks.model import Model
from wpjax.networks.recipes import Preset, find_preset
from wpjax.runs import FORMAT_VERSION, Run, SceneRecord
from wpjax.scenes.folder import read_folder
from wpjax.scenes.labels import match_labels
from wpjax.scenes.scene import Scene
from wpjax.scenes.splits import assign_splits, calibration_names
from wpjax.scenes.store import SceneSet
from wpjax.stages import Stages
from wpjax.trees import Tree

_LOCK = ".lock"


def evaluate(
    scenes: str | Path | Sequence[Scene],
    out: str | Path,
    *,
    model: str | Path | Model = DEFAULT_MODEL,
    finetune: bool = False,
    image_size: int | tuple[int, int] | None = None,
    methods: MethodChoice = None,
    members: int | None = None,
    frames: int | None = None,
    window: float | None = None,
    recipe: str | Preset = "default",
    class_map: Mapping[str, int | str] | None = None,
    seed: int = 0,
) -> Tree:
    """Measure how much a classifier flickers, score each method's predictions, and write a report.

    Nothing in `out` is ever overwritten. With the same scenes and settings an unfinished run
    resumes, and a finished one gains any new methods. With others, `out` is refused.

    Args:
        scenes: A folder laid out as `[train|val|test/][class/]scene`, or `Scene`s.
        out: The run folder.
        model: A `Model`, or a source for `load_model`.
        finetune: Give the model a head for the scenes' classes, and train it on them first.
        methods: See `resolve_methods`. The baselines are always included.
        members: The size of each ensemble: by default 20 on an accelerator, and 5 on a CPU.
        frames, window: See `read_folder`.
        recipe: A `Preset`, or the name of one.
        class_map: The number or name of the model's output for each class folder.

    Returns:
        What `results.json` holds.
    """
    run, chosen, preset = Run(out), resolve_methods(methods), find_preset(recipe)
    if members is None:
        members = 5 if on_cpu() else 20
    if members < 2 or seed < 0:
        raise InputError("An ensemble needs at least 2 members, and a seed must not be negative.")
    _check_destination(run)
    if isinstance(scenes, str | Path):
        scenes = read_folder(scenes, frames, window)
    _check_scenes(scenes, finetune, chosen)
    model = model if isinstance(model, Model) else load_model(model, image_size=image_size)
    if image_size is not None:
        model = model.with_image_size(image_size)
    labels = _labels(scenes, model, finetune, class_map, chosen)
    probe = identity.probe(model)

    with _scratch_file(run.path) as file:
        decoded = SceneSet.decode(scenes, model.preprocessing, file)
        has_splits = len({scene.split for scene in decoded}) > 1
        decoded = decoded.with_scenes(assign_splits(decoded.scenes))
        # A classifier is steadier on what it was trained on, which may be the user's `train`.
        records = _records(decoded, test_only=finetune or has_splits)
        if (trainers := _trainers(finetune, chosen)) and sum(
            x.split == "train" for x in records
        ) < 2:
            raise InputError(f"{trainers[0]} needs at least two training scenes. Add some.")
        contents = json.dumps([records, [scene.digest for scene in decoded]])
        settings = {
            "data": hashlib.sha256(contents.encode()).hexdigest(),
            "preprocessing": dataclasses.asdict(model.preprocessing),
            "finetune": finetune,
            "labels": labels,
            "recipe": dataclasses.asdict(preset),
            "members": members,
            "seed": seed,
        }
        with _locked(run):
            _claim(run, model, probe, settings, chosen, records)
            if Stages(run, decoded, model, preset).complete(chosen) or not report.is_current(run):
                report.write(run)
    return run.results


def _scratch_file(near: Path) -> IO[bytes]:
    """On the run's disk, since the system's temporary folder may be memory."""
    folder = next(path for path in (near, *near.absolute().parents) if path.is_dir())
    return tempfile.TemporaryFile(dir=folder)


def _locked(run: Run) -> AbstractContextManager[Any]:
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(run.path / _LOCK).acquire(timeout=0)
    except filelock.Timeout as error:
        message = f"Another wpjax is writing {run.path}. Wait, or choose another --out."
        raise InputError(message) from error


def _check_destination(run: Run) -> None:
    if not run.path.exists() or ((run.path / "config.json").is_file() and run.config):
        return
    leftovers = (_LOCK, ".partial-")
    if run.path.is_file() or not all(x.name.startswith(leftovers) for x in run.path.iterdir()):
        raise InputError(f"{run.path} exists and is not a run folder. Choose another --out.")


def _trainers(finetune: bool, methods: Mapping[str, Method]) -> list[str]:
    """Whatever is going to train on labels."""
    retraining = [f"The method {name}" for name, method in methods.items() if method.needs_labels]
    return ["--finetune", *retraining] if finetune else retraining


def _check_scenes(scenes: Sequence[Scene], finetune: bool, methods: Mapping[str, Method]) -> None:
    if not scenes or len({scene.name for scene in scenes}) < len(scenes):
        raise InputError("Give at least one scene, and each a name of its own.")
    labels = {scene.label for scene in scenes}
    if (trainers := _trainers(finetune, methods)) and (None in labels or len(labels) < 2):
        unlabelled = next((scene.name for scene in scenes if scene.label is None), None)
        cause = f"{unlabelled} has no class" if unlabelled else "there is only one"
        raise InputError(
            f"{trainers[0]} needs labels of two classes or more, but {cause}. "
            "Put each scene in a folder named after its class."
        )


def _labels(
    scenes: Sequence[Scene],
    model: Model,
    finetune: bool,
    class_map: Mapping[str, int | str] | None,
    methods: Mapping[str, Method],
) -> dict[str, int] | None:
    """The classifier's output for each class name, if there is one for all."""
    names = sorted({scene.label for scene in scenes if scene.label is not None})
    if finetune:
        if class_map is not None:
            raise InputError(
                "--finetune makes an output for each class, so leave out the class map."
            )
        return {name: index for index, name in enumerate(names)}
    if model.architecture.num_classes < 2:
        raise InputError(f"{model.name} has one output, so it cannot flicker. Give two or more.")
    labelled = all(scene.label is not None for scene in scenes)
    labels = match_labels(names, model.class_names, class_map) if labelled else None
    if labels is None and (trainers := _trainers(finetune, methods)):
        raise InputError(
            f"{trainers[0]} needs labels, but the scenes' classes are not outputs of {model.name}. "
            "Add --finetune, or give --class-map."
        )
    return labels


def _records(scenes: SceneSet, test_only: bool) -> list[SceneRecord]:
    """Each scene's role. One frame says nothing of flicker, so such a scene has none."""
    held_back = calibration_names([x for x in scenes if x.split == "val" and x.num_frames > 1])
    records = []
    for scene in scenes:
        split, frames = str(scene.split), scene.num_frames
        part = {"val": "validation", "test": "test"}.get(split) if frames > 1 else None
        part = "calibration" if scene.name in held_back else part
        measured = frames > 1 and (part == "test" or not test_only)
        records.append(SceneRecord(scene.name, scene.label, split, frames, part, measured))
    if not any(record.measured for record in records):
        raise InputError(
            f"No {'test scene' if test_only else 'scene'} has two frames or more, so there is "
            "nothing to measure. Add scenes, each a video or a folder of its frames."
        )
    return records


def _claim(
    run: Run,
    model: Model,
    probe: list[list[float]],
    settings: Tree,
    methods: Mapping[str, Method],
    records: list[SceneRecord],
) -> None:
    """Start the run folder, or make sure that it holds this very study."""
    settings = json.loads(json.dumps(settings))
    described = {name: identity.describe_method(method) for name, method in methods.items()}
    if not (run.path / "config.json").is_file():
        config = {
            "format_version": FORMAT_VERSION,
            "model": model.name,
            "settings": settings,
            "methods": described,
            "class_names": list(settings["labels"]) if settings["finetune"] else model.class_names,
            "probe": probe,
        }
        run.write_json("config.json", config)
    known = run.config["methods"]
    changed = [name for name in settings if settings[name] != run.config["settings"][name]]
    changed += [] if identity.same_probe(probe, run.config["probe"]) else ["model"]
    changed += [name for name in described if name in known and known[name] != described[name]]
    if changed:
        raise InputError(
            f"{run.path} holds a run that differs in its {' and '.join(changed)}, and is never "
            "overwritten. Choose another --out."
        )
    if not described.keys() <= known.keys():
        known |= described
        run.write_json("config.json", run.config)
    if not (run.path / "scenes.json").is_file():
        run.write_json("scenes.json", [record._asdict() for record in records])
