"""From a photograph to a network's input: resize, crop the centre, normalise."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from wpjax.errors import InputError

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")
MAX_SIDE = 4096
MAX_ASPECT_RATIO = 100


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The evaluation transform of timm and torchvision, to the pixel.

    Attributes:
        size: Height and width of the network's input.
        mean, std: Of each channel, on a scale from 0 to 1.
        crop_fraction: How much of the resized image's tighter side the crop keeps.
        interpolation: Pillow's filter. All but `nearest` antialias.
        squash: Scale each side on its own, so that the whole image fills the input.
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    squash: bool = False

    def __post_init__(self) -> None:
        for name, length in (("size", 2), ("mean", 3), ("std", 3)):
            values = np.ravel(getattr(self, name)).tolist()  # One number may stand for all.
            object.__setattr__(self, name, tuple(values * length if len(values) == 1 else values))
        if len(self.size) != 2 or not all(1 <= side <= MAX_SIDE for side in self.size):
            raise InputError(f"The image size {self.size} must lie between 1 and {MAX_SIDE} px.")
        if not (len(self.mean) == len(self.std) == 3 and min(self.std) > 0):
            raise InputError(
                "Give `mean` and `std` one or three numbers each, those of `std` positive."
            )
        if max(*self.mean, *self.std) > 1:
            raise InputError("`mean` and `std` are on a scale from 0 to 1. Divide them by 255.")
        if not 0 < self.crop_fraction <= 1:
            raise InputError(f"The crop fraction {self.crop_fraction} must lie in (0, 1].")
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(
                f"Unknown interpolation {self.interpolation!r}. Use {', '.join(INTERPOLATIONS)}."
            )

    def resized_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which an image covers the crop and its margin."""
        rows, columns = (math.floor(side / self.crop_fraction) for side in self.size)
        if self.squash:
            return rows, columns
        if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
            raise InputError(
                f"An image of {width} × {height} px is over {MAX_ASPECT_RATIO} times as long as it "
                "is wide. Crop or remove it."
            )
        if height * columns <= width * rows:
            return rows, rows * width // height
        return columns * height // width, columns

    def corner(self, rows: int, columns: int) -> tuple[int, int]:
        """The crop's top and left in a resized image."""
        return round((rows - self.size[0]) / 2), round((columns - self.size[1]) / 2)

    def resize(self, image: Image.Image) -> UInt8[np.ndarray, "rows columns 3"]:
        rows, columns = self.resized_size(image.height, image.width)
        return np.asarray(
            image.resize((columns, rows), Image.Resampling[self.interpolation.upper()])
        )

    def crop(
        self, resized: UInt8[np.ndarray, "rows columns 3"]
    ) -> UInt8[np.ndarray, "height width 3"]:
        """The centre of a resized image."""
        (height, width), (top, left) = self.size, self.corner(*resized.shape[:2])
        return resized[top : top + height, left : left + width]

    def normalize(self, pixels: UInt8[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
        """Standardise each channel of a NumPy or JAX array."""
        shape = (1,) * (pixels.ndim - 1) + (3,)
        mean, std = (255 * np.array(x, np.float32).reshape(shape) for x in (self.mean, self.std))
        return (pixels.astype(np.float32) - mean) / std


def unnormalized(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of a model that takes raw pixels, and so must not be given a mean or a std."""
    neutral = {"mean": 0, "std": 1}
    if any(np.any(np.not_equal(settings.get(key, x), x)) for key, x in neutral.items()):
        raise InputError(f"{name} takes raw uint8 pixels. Leave out the mean and the std.")
    return settings | neutral


def rescaled(
    pixels: UInt8[np.ndarray, "images height width 3"], size: tuple[int, int]
) -> UInt8[np.ndarray, "images rows columns 3"]:
    return np.stack(
        [np.asarray(Image.fromarray(image).resize((size[1], size[0]))) for image in pixels]
    )


def thumbnails(pixels: UInt8[np.ndarray, "images height width 3"], rows: int = 72) -> np.ndarray:
    """The same images, at most `rows` high."""
    height, width = pixels.shape[1:3]
    return rescaled(pixels, (rows, max(width * rows // height, 1))) if height > rows else pixels
