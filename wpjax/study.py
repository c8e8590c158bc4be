"""The study: classify every frame, fit each method, predict from the anchors, and score."""

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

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
    members = members if members is not None else 5 if on_cpu() else 20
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

    # Beside the run and not in the system's temporary folder, which may be memory.
    with tempfile.TemporaryFile(
        dir=next(x for x in (run.path, *run.path.absolute().parents) if x.is_dir())
    ) as file:
        decoded = SceneSet.decode(scenes, model.preprocessing, file)
        has_splits = len({scene.split for scene in decoded}) > 1
        decoded = decoded.with_scenes(assign_splits(decoded.scenes))
        records = _records(decoded, finetune, has_splits, chosen)
        settings = {
            "data": hashlib.sha256(
                json.dumps([records, [x.digest for x in decoded]]).encode()
            ).hexdigest(),
            "preprocessing": dataclasses.asdict(model.preprocessing),
            "finetune": finetune,
            "labels": labels,
            "recipe": dataclasses.asdict(preset),
            "members": members,
            "seed": seed,
        }
        run.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(run.path / _LOCK, timeout=0):
                _claim(run, model, probe, settings, chosen, records)
                stages = Stages(run, decoded, model, preset)
                if stages.complete(chosen) or not report.is_current(run):
                    report.write(run)
        except filelock.Timeout as error:
            raise InputError(
                f"Another wpjax is writing {run.path}. Wait, or choose another --out."
            ) from error
    return run.results


def _check_destination(run: Run) -> None:
    if not run.path.exists() or ((run.path / "config.json").is_file() and run.config):
        return
    if not run.path.is_dir() or any(
        not x.name.startswith((_LOCK, ".partial-")) for x in run.path.iterdir()
    ):
        raise InputError(f"{run.path} exists and is not a run folder. Choose another --out.")


def _trainers(finetune: bool, methods: Mapping[str, Method]) -> list[str]:
    return ["--finetune"] * finetune + [
        f"The method {x}" for x in methods if methods[x].needs_labels
    ]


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


def _records(
    scenes: SceneSet, finetune: bool, has_splits: bool, methods: Mapping[str, Method]
) -> list[SceneRecord]:
    held_back = calibration_names([x for x in scenes if x.split == "val" and x.num_frames > 1])
    # A classifier is steadier on what it was trained on, which may be a split of the user's own.
    test_only, records = finetune or has_splits, []
    for scene in scenes:
        part = {"val": "validation", "test": "test"}.get(str(scene.split))
        part = "calibration" if scene.name in held_back else part
        measured = scene.num_frames > 1 and (part == "test" or not test_only)
        part = part if scene.num_frames > 1 else None
        records.append(
            SceneRecord(scene.name, scene.label, str(scene.split), scene.num_frames, part, measured)
        )
    if not any(record.measured for record in records):
        raise InputError(
            f"No {'test ' * test_only}scene has two frames or more, so there is nothing to measure. "
            "Add scenes, each a video or a folder of its frames."
        )
    if (trainers := _trainers(finetune, methods)) and sum(x.split == "train" for x in records) < 2:
        raise InputError(f"{trainers[0]} needs at least two training scenes. Add some.")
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
    if (run.path / "config.json").is_file():
        config = run.config
        changed = [name for name in settings if settings[name] != config["settings"][name]]
        changed += ["model"] * (not identity.same_probe(probe, config["probe"]))
        changed += [x for x in described if config["methods"].get(x, described[x]) != described[x]]
        if changed:
            raise InputError(
                f"{run.path} holds a run that differs in its {' and '.join(changed)}, and is never "
                "overwritten. Choose another --out."
            )
        is_new = not described.keys() <= config["methods"].keys()
        config["methods"] |= described
    else:
        class_names = list(settings["labels"]) if settings["finetune"] else model.class_names
        is_new, config = (
            True,
            {
                "format_version": FORMAT_VERSION,
                "model": model.name,
                "settings": settings,
                "methods": described,
                "class_names": class_names,
                "probe": probe,
            },
        )
    if is_new:
        run.write_json("config.json", config)
    if not (run.path / "scenes.json").is_file():
        run.write_json("scenes.json", [record._asdict() for record in records])
