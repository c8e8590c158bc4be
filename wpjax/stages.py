"""The stages of a study. Each is skipped if the run folder holds its result."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from wpjax.errors import InputError
from wpjax.files import writing
from wpjax.imaging.preprocessing import thumbnails
from wpjax.method_stage import MethodStage
from wpjax.methods.interface import ClassifyFn, Context, Method, Paragon
from wpjax.networks.checkpoint import load_model, save_model
from wpjax.networks.devices import batch_size_for
from wpjax.networks.finetuning import finetune, with_new_head
from wpjax.networks.model import Model
from wpjax.networks.recipes import Preset
from wpjax.progress import track
from wpjax.runs import BASE, PARTS, Run
from wpjax.scenes.scene import evenly_spaced
from wpjax.scenes.store import SceneSet

_STRIPS, _STRIP_FRAMES = 8, 30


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
        scenes = self._at(self.run.classified_rows)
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
        rows = self.run.measured_rows
        measured = self.run.measures(rows)
        least_stable = rows[np.lexsort((-measured.softmax_spread, -measured.entropy))]
        strips = {}
        for rank, row in enumerate(least_stable[:_STRIPS]):
            scene = self.scenes.scenes[row]
            frames = evenly_spaced(scene.num_frames, _STRIP_FRAMES)
            pixels = self.scenes.views([(scene, frame) for frame in frames]).pixels
            strips[str(rank)] = {"row": row, "frames": frames, "pixels": thumbnails(pixels)}
        self.run.write("thumbnails", strips)

    def _paragon(self, scenes: SceneSet, method: str | None = None) -> Paragon:
        rows = [self.row_of[scene.name] for scene in scenes]
        if all(self.run.scenes[row].is_classified for row in rows):
            return Paragon(scenes, self.run.logits(rows, self.run.classifier_of(method or BASE)))
        if method:
            raise InputError(f"The paragon of {method} covers the validation scenes only.")
        frames = (np.concatenate(list(one.frame_batches(256))) for one in scenes.batches(1))
        return Paragon(scenes, list(map(self.classifier.classify, frames)))

    def _run_method(self, name: str, method: Method) -> None:
        stage, seed = MethodStage(self.run, name, method, self.parts), self.settings["seed"]
        if not stage.is_fitted:
            context = Context(
                classifier=self.classifier,
                start=self.start,
                train=self.train,
                train_is_unseen=any(x.measured and x.split == "train" for x in self.run.scenes),
                validation=self.parts["validation"],
                calibration=self.parts["calibration"],
                paragon=self._paragon,
                anchors=stage.anchors,
                labels=self.settings["labels"],
                preset=self.preset,
                members=self.settings["members"],
                seed=seed,
                states={used: self.run.state(used) for used in method.uses},
            )
            stage.fit(context)
        state = self.run.state(name)
        if classify_fn := method.own_classifier(state, self.classifier):
            self._classify_frames(name, classify_fn)
        stage.predict(state, self.classifier, seed)
