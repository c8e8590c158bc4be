"""The stages of a study. Each is skipped if the run folder holds its result."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import jax
import numpy as np
from PIL import Image

from wpjax.errors import InputError
from wpjax.files import writing
from wpjax.methods.interface import SCENES_PER_BATCH, ClassifyFn, Context, Method, Paragon
from wpjax.metrics.posterior import Posterior, posterior_measures, posterior_probabilities
from wpjax.networks.checkpoint import load_model, save_model
from wpjax.networks.devices import batch_size_for
from wpjax.networks.finetuning import finetune, with_new_head
from wpjax.networks.model import Model
from wpjax.networks.recipes import Preset
from wpjax.progress import track
from wpjax.runs import BASE, PARTS, Run
from wpjax.scenes.scene import evenly_spaced
from wpjax.scenes.store import SceneSet, Views
from wpjax.trees import Tree

_STRIPS, _STRIP_FRAMES, _THUMBNAIL_HEIGHT = 8, 30, 72
_SHEET_SCENES, _SHEET_SAMPLES = 4, 10


class Stages:
    """The work that remains to be done in a run folder."""

    def __init__(self, run: Run, scenes: SceneSet, source: Model, preset: Preset) -> None:
        self.run, self.scenes, self.source, self.preset = run, scenes, source, preset
        self.settings = run.config["settings"]
        self.row_of = {scene.name: row for row, scene in enumerate(scenes)}
        self.train = scenes.where(lambda scene: scene.split == "train")
        self.parts = {part: self._at(run.rows(part)) for part in PARTS}

    def complete(self, methods: Mapping[str, Method]) -> bool:
        """Do what is missing, and say whether anything was."""
        can_score = len(self.parts["validation"]) and len(self.parts["test"])
        missing = [name for name in methods if can_score and name not in self.run.methods()]
        if unmeasured := not self.run.has("thumbnails"):
            self._classify_frames(BASE, self.classifier.classify)
            self._keep_thumbnails()
        for name in missing:
            self._run_method(name, methods[name])
        return unmeasured or bool(missing)

    def _at(self, rows: np.ndarray) -> SceneSet:
        return self.scenes.with_scenes([self.scenes.scenes[row] for row in rows])

    @functools.cached_property
    def start(self) -> Model:
        if not self.settings["finetune"]:
            return self.source
        return with_new_head(self.source, self.run.config["class_names"], self.settings["seed"])

    @functools.cached_property
    def classifier(self) -> Model:
        if self.run.model_path.is_file():
            return load_model(self.run.model_path)
        model, labels = self.start, self.settings["labels"]
        if self.settings["finetune"]:
            train, validation = (x.examples(labels) for x in (self.train, self.parts["validation"]))
            model = finetune(
                model,
                train,
                validation,
                self.preset.classifier,
                self.settings["seed"],
                "Fine-tuning",
            )
        with writing(self.run.model_path) as partial:
            save_model(model, partial)
        return model

    def _classify_frames(self, name: str, classify_fn: ClassifyFn) -> None:
        if self.run.logits_path(name).is_file():
            return
        scenes = self._at(np.flatnonzero([bool(x.part or x.measured) for x in self.run.scenes]))
        size = 8 * batch_size_for(self.source.preprocessing.size)
        ends = np.cumsum(scenes.frame_counts)

        def checked_logits() -> Iterator[np.ndarray]:
            batches = track(
                scenes.frame_batches(size), f"Classifying frames ({name})", -(-ends[-1] // size)
            )
            for index, logits in enumerate(map(classify_fn, batches)):
                if len(bad := np.flatnonzero(~np.isfinite(logits).all(axis=1))):
                    scene = scenes.scenes[np.searchsorted(ends, index * size + bad[0], "right")]
                    raise InputError(
                        f"The logits on {scene.name} are not finite. Check the model's weights."
                    )
                yield logits

        self.run.write_logits(name, checked_logits(), len(self.run.config["class_names"]))

    def _keep_thumbnails(self) -> None:
        """Frames of the least stable scenes, for the report's film strips."""
        rows = np.flatnonzero([scene.measured for scene in self.run.scenes])
        measured = self.run.measures(rows)
        strips = {}
        for rank, row in enumerate(
            rows[np.lexsort((-measured.softmax_spread, -measured.entropy))][:_STRIPS]
        ):
            scene = self.scenes.scenes[row]
            frames = evenly_spaced(scene.num_frames, _STRIP_FRAMES)
            pixels = self.scenes.views([(scene, frame) for frame in frames]).pixels
            strips[str(rank)] = {"row": row, "frames": frames, "pixels": _thumbnails(pixels)}
        self.run.write("thumbnails", strips)

    def _paragon(self, scenes: SceneSet, method: str | None = None) -> Paragon:
        rows = [self.row_of[scene.name] for scene in scenes]
        if all(self.run.scenes[row].part or self.run.scenes[row].measured for row in rows):
            return Paragon(scenes, self.run.logits(rows, self.run.classifier_of(method or BASE)))
        if method:
            raise InputError(f"The paragon of {method} covers the validation scenes only.")
        frames = (np.concatenate(list(one.frame_batches(256))) for one in scenes.batches(1))
        return Paragon(scenes, list(map(self.classifier.classify, frames)))

    def _samples(self, method: str) -> dict[str, np.ndarray]:
        """The logit samples that a finished method drew, by scene."""
        parts = [
            (scenes, self.run.read(f"methods/{method}/{part}"))
            for part, scenes in self.parts.items()
            if scenes
        ]
        return {
            x.name: y
            for scenes, stored in parts
            for x, y in zip(scenes, stored.get("samples", ()), strict=False)
        }

    def _anchors(self, samples: dict[str, dict[str, np.ndarray]], scenes: SceneSet) -> Views:
        known = {
            method: np.stack([by_scene[scene.name] for scene in scenes])
            for method, by_scene in samples.items()
            if all(scene.name in by_scene for scene in scenes)
        }
        return dataclasses.replace(scenes.anchors(), known_samples=known)

    def _run_method(self, name: str, method: Method) -> None:
        run, folder = self.run, f"methods/{name}"
        anchors_fn = functools.partial(self._anchors, {x: self._samples(x) for x in method.uses})
        if not run.has(f"{folder}/state"):
            context = Context(
                self.classifier,
                self.start,
                self.train,
                any(x.measured and x.split == "train" for x in run.scenes),
                self.parts["validation"],
                self.parts["calibration"],
                self._paragon,
                anchors_fn,
                self.settings["labels"],
                self.preset,
                self.settings["members"],
                self.settings["seed"],
                {used: run.state(used) for used in method.uses},
            )
            fit = method.fit(context)
            if fit.validation is not None:
                run.write(
                    f"{folder}/validation",
                    self._digest(name, "validation", 0, context.validation, fit.validation),
                )
            run.write(f"{folder}/state", fit.state)
        state = run.state(name)
        if classify_fn := method.own_classifier(state, self.classifier):
            self._classify_frames(name, classify_fn)
        for part, scenes in self.parts.items():
            if len(scenes) and not run.has(f"{folder}/{part}"):
                batches, digests = scenes.batches(SCENES_PER_BATCH), []
                for index, batch in enumerate(
                    track(batches, f"Predicting {part} ({name})", len(batches))
                ):
                    posterior = method.predict(
                        state, self.classifier, anchors_fn(batch), self.settings["seed"]
                    )
                    digests.append(self._digest(name, part, index, batch, posterior))
                run.write(f"{folder}/{part}", jax.tree.map(lambda *x: np.concatenate(x), *digests))

    def _digest(
        self, name: str, part: str, index: int, scenes: SceneSet, posterior: Posterior
    ) -> Tree:
        """What is kept of a batch's posterior. The bulky parts go to files of their own."""
        num_classes = len(self.run.config["class_names"])
        digest: Tree = {
            "measures": posterior_measures(posterior, scenes.frame_counts)._asdict(),
            "samples": posterior.logit_samples,
            "probabilities": posterior_probabilities(posterior, num_classes),
        }
        if intervals := posterior.intervals:
            digest |= {side: bounds._asdict() for side, bounds in intervals._asdict().items()}
        if gaussian := posterior.gaussian:
            digest["classes_covered"] = np.full(len(scenes), gaussian.classes.shape[1])
            if gaussian.shares and part != "calibration":
                self.run.write(f"methods/{name}/{part}-shares-{index:06d}", gaussian._asdict())
        if posterior.images is not None and (part, index) == ("test", 0):
            anchors = scenes.anchors().pixels[:_SHEET_SCENES, None]
            sheet = np.concatenate(
                [anchors, posterior.images[:_SHEET_SCENES, :_SHEET_SAMPLES]], axis=1
            )
            self.run.write(
                f"methods/{name}/sheet", {"pixels": np.stack([_thumbnails(row) for row in sheet])}
            )
        return digest


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[1:3]
    if height <= _THUMBNAIL_HEIGHT:
        return pixels
    size = (max(width * _THUMBNAIL_HEIGHT // height, 1), _THUMBNAIL_HEIGHT)
    return np.stack([np.asarray(Image.fromarray(image).resize(size)) for image in pixels])
