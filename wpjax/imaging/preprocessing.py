"""From a photograph to a network's input: resize, crop the centre, normalise."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from wpjax.errors import InputError

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")
MAX_SIDE = 4096


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The evaluation transform of timm and torchvision, to the pixel.

    Attributes:
        size: Height and width of the network's input.
        mean, std: Of each channel, on a scale from 0 to 1.
        crop_fraction: How much of the resized image's tighter side the crop keeps.
        interpolation: Pillow's filter. All but `nearest` antialias.
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        if isinstance(self.size, int):
            object.__setattr__(self, "size", (self.size, self.size))
        for name in ("size", "mean", "std"):  # JSON gives lists, which cannot be hashed.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if not all(1 <= side <= MAX_SIDE for side in self.size):
            raise InputError(f"The image size {self.size} must lie between 1 and {MAX_SIDE} px.")
        if not (len(self.mean) == len(self.std) == 3 and min(self.std) > 0):
            raise InputError("Give `mean` and `std` three numbers each, those of `std` positive.")
        if max(*self.mean, *self.std) > 1:
            raise InputError("`mean` and `std` are on a scale from 0 to 1. Divide them by 255.")
        if not 0 < self.crop_fraction <= 1:
            raise InputError(f"The crop fraction {self.crop_fraction} must lie in (0, 1].")
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(
                f"Unknown interpolation {self.interpolation!r}. Use {', '.join(INTERPOLATIONS)}."
            )

    def resize(self, image: Image.Image) -> UInt8[np.ndarray, "rows columns 3"]:
        """Scale an image, keeping its shape, until it covers the crop and its margin."""
        height, width = (math.floor(side / self.crop_fraction) for side in self.size)
        if image.height * width <= image.width * height:
            width = height * image.width // image.height
        else:
            height = width * image.height // image.width
        resampling = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((width, height), resampling))

    def crop(
        self, resized: UInt8[np.ndarray, "rows columns 3"]
    ) -> UInt8[np.ndarray, "height width 3"]:
        """The centre of a resized image."""
        height, width = self.size
        top, left = round((resized.shape[0] - height) / 2), round((resized.shape[1] - width) / 2)
        return resized[top : top + height, left : left + width]

    def normalize(self, pixels: UInt8[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
        """Standardise each channel of a NumPy or JAX array."""
        shape = (1,) * (pixels.ndim - 1) + (3,)
        mean, std = (255 * np.array(x, np.float32).reshape(shape) for x in (self.mean, self.std))
        return (pixels.astype(np.float32) - mean) / std


def thumbnails(pixels: UInt8[np.ndarray, "images height width 3"], rows: int = 72) -> np.ndarray:
    """The same images, at most `rows` high."""
    height, width = pixels.shape[1:3]
    size = (max(width * rows // height, 1), rows) if height > rows else (width, height)
    return np.stack([np.asarray(Image.fromarray(image).resize(size)) for image in pixels])
