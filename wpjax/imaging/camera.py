"""A pinhole camera: x to the right, y down, z forwards, and pixel centres at half-integers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float


class Camera(NamedTuple):
    intrinsics: Float[Any, "3 3"]
    pose: Float[Any, "4 4"]  # From the camera's frame to the world's.

    def rays(self, height: int, width: int) -> Float[Array, "3 height width"]:
        """Each pixel's direction in the world, scaled so that a step of one adds one to depth."""
        rows, columns = jnp.mgrid[:height, :width] + 0.5
        (fx, _, cx), (_, fy, cy), _ = self.intrinsics
        local = jnp.stack([(columns - cx) / fx, (rows - cy) / fy, jnp.ones_like(rows)])
        return jnp.einsum("ij,jhw->ihw", self.pose[:3, :3], local, precision="highest")


def look_at(eye: np.ndarray, target: np.ndarray, focal_length: float, size: int) -> Camera:
    """A level camera with a square image, in a world whose y points up."""
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    pose = np.eye(4, dtype=np.float32)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, eye], axis=1)
    intrinsics = [[focal_length, 0, size / 2], [0, focal_length, size / 2], [0, 0, 1]]
    return Camera(np.array(intrinsics, np.float32), pose)
