"""Simulating a scene with the variation of known scenes whose logits are like its."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wpjax.methods.fused.evidence import TOP_CLASSES, Evidence
from wpjax.metrics.measures import Measures, class_frequencies, scene_measures

_NEIGHBOURS = 8
# The anchor is one draw from its scene, and more extreme than the scene's mean.
_SHRINKAGE = 0.15
# The part of the variance that comes from the anchor's own samples, and not from the lender.
_OWN_SHARE = 0.3
# How closely the real spread follows that of the samples, on a log scale.
_SPREAD_EXPONENT = 0.3


class Lenders(NamedTuple):
    """Known scenes: what their evidence said, and the logits that their frames really had."""

    centres: Float[np.ndarray, "scenes classes"]
    spreads: Float[np.ndarray, "scenes"]
    frames: Float[np.ndarray, "scenes frames classes"]
    gain: Float[np.ndarray, ""]  # Real deviations over imagined ones.

    @staticmethod
    def of(evidence: Evidence, frames: np.ndarray) -> "Lenders":
        frames = frames - frames.mean(axis=-1, keepdims=True)
        top = np.argsort(-evidence.centre, axis=1)[:, None, :TOP_CLASSES]
        real, imagined = (
            np.take_along_axis(x, top, 2).var(axis=1).mean() for x in (frames, evidence.deviations)
        )
        return Lenders(evidence.centre, evidence.spread, frames, np.sqrt(real / (imagined + 1e-12)))

    def simulate(
        self, evidence: Evidence, leave_out_own: bool = False
    ) -> tuple[Measures, np.ndarray]:
        """The median measures of simulated scenes, and how often their frames get each class.

        Args:
            leave_out_own: The evidence is the lenders' own, and no scene may borrow from itself.
        """
        centres, kept = evidence.centre, 1 - _SHRINKAGE / evidence.looks.shape[1]
        similarity = _unit(centres) @ _unit(self.centres).T
        if leave_out_own:
            np.fill_diagonal(similarity, -np.inf)
        count = int(np.clip(len(self.centres) - leave_out_own, 1, _NEIGHBOURS))
        nearest = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
        draws = np.random.default_rng(0).integers(
            evidence.samples.shape[1], size=(count, self.frames.shape[1])
        )
        measures, probabilities = [], np.zeros(centres.shape)
        for row, (centre, own, spread) in enumerate(
            zip(centres, evidence.deviations, evidence.spread, strict=True)
        ):
            top = np.argsort(-centre)[:TOP_CLASSES]
            borrowed = np.stack([self._lend(lender, top, kept, spread) for lender in nearest[row]])
            scenes = (
                kept * centre[top]
                + (1 - _OWN_SHARE) ** 0.5 * borrowed
                + _OWN_SHARE**0.5 * self.gain * own[:, top][draws]
            )
            measures.append(np.median(scene_measures(scenes), axis=1))
            probabilities[row, top] = class_frequencies(scenes).mean(axis=0)
        return Measures(*np.transpose(measures)), probabilities

    def _lend(
        self, lender: int, top: np.ndarray, kept: float, spread: float
    ) -> Float[np.ndarray, "frames top"]:
        """How a lender's frames missed its own centre, its top class standing in for ours."""
        leader = self.centres[lender].argmax()
        classes = np.where(top == leader, top[0], top)
        classes[0] = leader
        missed = self.frames[lender][:, classes] - kept * self.centres[lender, classes]
        return (spread / self.spreads[lender]) ** _SPREAD_EXPONENT * missed


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)
