"""One method's stage of a study: fit it, predict every part, and keep what the report needs."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from wpjax.imaging.preprocessing import thumbnails
from wpjax.methods.interface import SCENES_PER_BATCH, Context, Method
from wpjax.metrics.posterior import Posterior, posterior_measures, posterior_probabilities
from wpjax.networks.model import Model
from wpjax.progress import track
from wpjax.runs import Run
from wpjax.scenes.store import SceneSet, Views
from wpjax.trees import Tree

_SHEET_SCENES, _SHEET_SAMPLES = 4, 10


class MethodStage:
    """Reads and writes `methods/<name>` in a run folder."""

    def __init__(self, run: Run, name: str, method: Method, parts: Mapping[str, SceneSet]) -> None:
        self.run, self.name, self.method, self.folder = run, name, method, f"methods/{name}"
        self.parts = {part: scenes for part, scenes in parts.items() if scenes}
        self._samples = {used: self._read_samples(used) for used in method.uses}

    @property
    def is_fitted(self) -> bool:
        return self.run.has(f"{self.folder}/state")

    def anchors(self, scenes: SceneSet) -> Views:
        """The scenes' anchors, with any samples that the methods in `uses` drew for them."""
        known = {
            method: np.stack([by_scene[scene.name] for scene in scenes])
            for method, by_scene in self._samples.items()
            if all(scene.name in by_scene for scene in scenes)
        }
        return dataclasses.replace(scenes.anchors(), known_samples=known)

    def fit(self, context: Context) -> None:
        state, validation = self.method.fit(context)
        if validation is not None:
            kept = self._keep("validation", 0, context.validation, validation)
            self.run.write(f"{self.folder}/validation", kept)
        self.run.write(f"{self.folder}/state", state)

    def predict(self, state: Tree, classifier: Model, seed: int) -> None:
        for part, scenes in self.parts.items():
            if self.run.has(f"{self.folder}/{part}"):
                continue
            batches, kept = scenes.batches(SCENES_PER_BATCH), []
            description = f"Predicting {part} ({self.name})"
            for index, batch in enumerate(track(batches, description, len(batches))):
                posterior = self.method.predict(state, classifier, self.anchors(batch), seed)
                kept.append(self._keep(part, index, batch, posterior))
            joined = jax.tree.map(lambda *arrays: np.concatenate(arrays), *kept)
            self.run.write(f"{self.folder}/{part}", joined)

    def _read_samples(self, method: str) -> dict[str, np.ndarray]:
        by_scene = {}
        for part, scenes in self.parts.items():
            if "samples" in (stored := self.run.read(f"methods/{method}/{part}")):
                by_scene |= dict(zip((x.name for x in scenes), stored["samples"], strict=True))
        return by_scene

    def _keep(self, part: str, index: int, scenes: SceneSet, posterior: Posterior) -> Tree:
        """What is kept of a batch's posterior. The bulky parts go to files of their own."""
        kept: Tree = {
            "measures": posterior_measures(posterior, scenes.frame_counts)._asdict(),
            "samples": posterior.logit_samples,
            "probabilities": posterior_probabilities(
                posterior, len(self.run.config["class_names"])
            ),
        }
        if intervals := posterior.intervals:
            kept |= {side: bounds._asdict() for side, bounds in intervals._asdict().items()}
        if gaussian := posterior.gaussian:
            kept["classes_covered"] = np.full(len(scenes), gaussian.classes.shape[1])
            if gaussian.shares and part != "calibration":
                self.run.write(f"{self.folder}/{part}-shares-{index:06d}", gaussian._asdict())
        if posterior.images is not None and (part, index) == ("test", 0):
            sheet = np.concatenate([scenes.anchors().pixels[:, None], posterior.images], axis=1)
            rows = [thumbnails(row[: 1 + _SHEET_SAMPLES]) for row in sheet[:_SHEET_SCENES]]
            self.run.write(f"{self.folder}/sheet", {"pixels": np.stack(rows)})
        return kept
