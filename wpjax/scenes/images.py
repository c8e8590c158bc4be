"""Reading image files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from wpjax.errors import InputError
from wpjax.networks.model import Model

_HEIF_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm"),
    *(".tif", ".tiff", ".webp", *_HEIF_SUFFIXES),
}


def read_image(path: str | Path) -> Image.Image:
    """An image as a viewer shows it: upright, in 8-bit RGB."""
    if Path(path).suffix.lower() in _HEIF_SUFFIXES:
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except FileNotFoundError as error:
        raise InputError(f"The image {path} does not exist. Check the path.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace or remove it.") from error
    return _to_rgb(image, path)


def as_image(image: str | Path | Image.Image | np.ndarray) -> Image.Image:
    """A file, a Pillow image or an array of pixels, as `read_image` would give it."""
    if isinstance(image, str | Path):
        return read_image(image)
    if isinstance(image, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(image), "The image")
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise InputError(
            f"Expected uint8 RGB pixels of shape (height, width, 3), got {pixels.dtype} of shape "
            f"{pixels.shape}. Pass images as they were taken, not preprocessed."
        )
    return Image.fromarray(pixels)


def _to_rgb(image: Image.Image, name: str | Path) -> Image.Image:
    if image.mode == "F":
        raise InputError(f"{name} holds floats, whose range is unknown. Save it in 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys at 255.
        image = Image.fromarray(np.clip(np.asarray(image) >> 8, 0, 255).astype(np.uint8))
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


def load_images(
    paths: Iterable[str | Path] | str | Path, model: Model
) -> Float[np.ndarray, "images height width 3"]:
    """Image files, resized, cropped and normalised as `model` expects."""
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    if not paths:
        raise InputError("No image was given. Pass at least one path.")
    steps = model.preprocessing
    return steps.normalize(np.stack([steps.crop(steps.resize(read_image(path))) for path in paths]))
