"""What is cheap to know about a scene from one or a few of its frames."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from wpjax.methods.isotonic import top_two_gap
from wpjax.metrics.measures import scene_measures
from wpjax.scenes.views import Views

TOP_CLASSES = 12  # The measures are nearly always decided among a few.


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(axis=-1, keepdims=True)


class Evidence(NamedTuple):
    """What has been seen of each scene.

    Attributes:
        looks: The logits of the real frames seen, the anchor first.
        samples: The anchor's logits under learned changes.
        appearance: The logarithms of its size, contrast, brightness and sharpness.
    """

    looks: Float[np.ndarray, "scenes looks classes"]
    samples: Float[np.ndarray, "scenes samples classes"]
    appearance: Float[np.ndarray, "scenes 4"]

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(field[rows] for field in self))

    @property
    def centre(self) -> Float[np.ndarray, "scenes classes"]:
        """The scene's mean logits, as far as they show. All samples together count as one look."""
        count = self.looks.shape[1]
        return _centred(self.looks.sum(axis=1) + self.samples.mean(axis=1)) / (count + 1)

    @property
    def deviations(self) -> Float[np.ndarray, "scenes samples classes"]:
        return _centred(self.samples - self.samples.mean(axis=1, keepdims=True))

    @property
    def spread(self) -> Float[np.ndarray, "scenes"]:
        return np.sqrt(np.mean(self.deviations**2, axis=(1, 2))) + 1e-6

    def features(self) -> Float[np.ndarray, "scenes features"]:
        centre, seen, imagined = self.centre, self.looks.mean(axis=1), self.samples.mean(axis=1)
        top = np.argsort(-centre, axis=1)[:, :TOP_CLASSES]
        gaps = -np.diff(np.take_along_axis(centre, top, 1), axis=1).cumsum(axis=1)
        top_samples = np.take_along_axis(self.samples, top[:, None], 2)
        noise = (top_samples[..., :1] - top_samples[..., 1:]).std(axis=1) + 1e-6
        measured = [scene_measures(self.samples)]
        measured += [scene_measures(self.looks)] if self.looks.shape[1] > 1 else []
        columns = [
            *map(top_two_gap, (seen, imagined, centre)),
            # The chance that a rival overtakes, were each gap's noise half again what is imagined.
            np.log(special.ndtr(-gaps / (1.5 * noise)).sum(axis=1) + 1e-4),
            centre.max(axis=1),
            np.log(centre.std(axis=1) + 1e-6),
            np.log(np.linalg.norm(self.looks[:, 0] - imagined, axis=1) + 1e-6),
            *(
                y
                for x in measured
                for y in (np.log(x.logit_spread + 1e-6), x.softmax_spread, x.entropy)
            ),
            *self.appearance.T,
        ]
        return np.stack(columns, axis=1).astype(np.float64)


def appearance(views: Views) -> Float[np.ndarray, "views 4"]:
    grey = views.pixels.mean(axis=-1, dtype=np.float32)
    contrast = grey.std(axis=(1, 2)) + 1
    sharpness = (np.abs(grey - np.roll(grey, 1, axis=1)).mean(axis=(1, 2)) + 0.1) / contrast
    return np.log([views.sizes.min(axis=1), contrast, grey.mean(axis=(1, 2)) + 1, sharpness]).T
