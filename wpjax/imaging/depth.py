"""Depth as a network's input sees it: placed in the crop, and interpolated where it is unknown."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wpjax.imaging.camera import Camera
from wpjax.imaging.preprocessing import Preprocessing

DepthMap = Float[np.ndarray, "height width"]
Points = Float[np.ndarray, "points 3"]  # Column and row in pixels from the corner, and depth.
_SPARSE_SHARE = 0.3


class Geometry(NamedTuple):
    """The depth of each pixel of a crop, NaN where it is unknown, and the crop's camera."""

    depth: DepthMap
    camera: Camera

    @staticmethod
    def of(
        size: tuple[int, ...], known: Points, camera: Camera | None, preprocessing: Preprocessing
    ) -> "Geometry":
        """From points in an image of this size. Of those in one pixel, the nearest counts."""
        (height, width), resized = preprocessing.size, preprocessing.resized_size(*size)
        scales, corner = np.divide(resized, size), preprocessing.corner(*resized)
        known = known[np.isfinite(known).all(axis=1) & (known[:, 2] > 0)]
        rows, columns = np.floor(known[:, 1::-1] * scales - corner).astype(int).T
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        depth = np.full((height, width), np.nan, np.float32)
        np.fmin.at(depth, (rows[inside], columns[inside]), known[inside, 2].astype(np.float32))
        return Geometry(
            depth, (camera or Camera.ordinary(*size)).zoomed(scales[0], scales[1], *corner)
        )

    @property
    def has_depth(self) -> bool:
        return not np.isnan(self.depth).all()

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.depth)


def is_sparse(depth: DepthMap) -> bool:
    return bool(np.mean(depth > 0) < _SPARSE_SHARE)


def as_points(depth: DepthMap, size: tuple[int, ...], resized: tuple[int, ...]) -> Points:
    """What a map of any resolution says of an image of this size, which is about to be resized.

    A dense map is read at each new pixel, since averaging would invent surfaces at edges. A sparse
    one keeps every point.
    """
    if is_sparse(depth):
        rows, columns = (np.argwhere(depth > 0) + 0.5).T / np.array(depth.shape)[:, None]
    else:
        rows, columns = (np.indices(resized).reshape(2, -1) + 0.5) / np.array(resized)[:, None]
    values = depth[(rows * depth.shape[0]).astype(int), (columns * depth.shape[1]).astype(int)]
    return np.stack([columns * size[1], rows * size[0], values], axis=1)


def scaffold(depth: DepthMap) -> DepthMap:
    """Fill a map with flat triangles between its known points, and beyond them with the nearest."""
    from scipy import interpolate, ndimage, spatial

    unknown = np.isnan(depth)
    filled = depth[tuple(ndimage.distance_transform_edt(unknown, None, False, True))]  # pyright: ignore
    if not is_sparse(depth):  # Its holes are small, and its triangulation would be slow.
        return filled
    try:  # On a plane it is inverse depth that is linear in the image.
        inverse = interpolate.griddata(
            np.argwhere(~unknown), 1 / depth[~unknown], tuple(np.indices(depth.shape))
        )
    except spatial.QhullError:  # The points span no triangle.
        return filled
    return np.where(np.isnan(inverse), filled, 1 / inverse).astype(np.float32)
