"""Frames decoded once and kept on disk, so that memory does not grow with the data set."""

import dataclasses
import hashlib
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8, UInt32
from PIL import Image

from wpjax.anchors import anchor_index
from wpjax.errors import InputError
from wpjax.imaging.preprocessing import Preprocessing
from wpjax.networks.training import Examples
from wpjax.progress import track
from wpjax.scenes.scene import Scene, Split


@dataclasses.dataclass(frozen=True)
class Views:
    """Single images, each of another scene: all that a method sees when it predicts.

    Attributes:
        pixels: The crops that the classifier sees.
        resized: The same images before the crop.
        sizes: Their height and width as they were taken.
        other_logits: The classifier's logits on further frames of each scene, for a second look.
        known_samples: The logit samples of these views that methods in `uses` have already drawn.
    """

    pixels: UInt8[np.ndarray, "views height width 3"]
    resized: Sequence[UInt8[np.ndarray, "rows columns 3"]]
    sizes: Int[np.ndarray, "views 2"]
    other_logits: Float[np.ndarray, "views frames classes"] | None = None
    known_samples: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(images: Sequence[Image.Image], preprocessing: Preprocessing) -> "Views":
        resized = [preprocessing.resize(image) for image in images]
        sizes = np.array([image.size[::-1] for image in images])
        return Views(np.stack([preprocessing.crop(image) for image in resized]), resized, sizes)

    def __len__(self) -> int:
        return len(self.pixels)

    def seeds(self, seed: int) -> UInt32[np.ndarray, "views"]:
        """A seed for each view that depends on its pixels, and not on its place or its company."""
        digests = (hashlib.sha256(b"%d:" % seed + view.tobytes()).digest() for view in self.pixels)
        return np.array([int.from_bytes(digest[:4]) for digest in digests], np.uint32)


class StoredScene(NamedTuple):
    """What is remembered of a decoded scene."""

    name: str
    label: str | None
    split: Split | None
    digest: str  # Of all its pixels.
    sizes: Int[np.ndarray, "frames 2"]  # As taken.
    resized_sizes: Int[np.ndarray, "frames 2"]
    offsets: Int[np.ndarray, "frames"]

    @property
    def num_frames(self) -> int:
        return len(self.offsets)


class _Store:
    """Resized frames in one file, which several threads may use."""

    def __init__(self, file: IO[bytes], preprocessing: Preprocessing) -> None:
        self.file, self.preprocessing, self.lock = file, preprocessing, threading.Lock()

    def add(self, scene: Scene) -> StoredScene:
        digest, rows = hashlib.sha256(), []
        for frame in scene.read():
            resized = self.preprocessing.resize(frame.image)
            digest.update(resized.data)
            with self.lock:
                rows.append(
                    (*frame.image.size[::-1], *resized.shape[:2], self.file.seek(0, os.SEEK_END))
                )
                self.file.write(resized.data)
        if not rows:
            raise InputError(f"The scene {scene.name} has no frames. Remove it.")
        table = np.array(rows)
        return StoredScene(
            scene.name,
            scene.label,
            scene.split,
            digest.hexdigest(),
            table[:, :2],
            table[:, 2:4],
            table[:, 4],
        )

    def resized(self, scene: StoredScene, frame: int) -> UInt8[np.ndarray, "rows columns 3"]:
        shape = (*scene.resized_sizes[frame], 3)
        with self.lock:
            self.file.seek(scene.offsets[frame])
            return np.frombuffer(self.file.read(math.prod(shape)), np.uint8).reshape(shape)


@dataclasses.dataclass(frozen=True)
class SceneSet:
    """Decoded scenes. Pixels are read from disk when they are asked for."""

    scenes: Sequence[StoredScene]
    _store: _Store

    @staticmethod
    def decode(
        scenes: Sequence[Scene], preprocessing: Preprocessing, file: IO[bytes]
    ) -> "SceneSet":
        """Read every frame into `file`, so that a bad one shows before any long work."""
        store = _Store(file, preprocessing)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        try:
            return SceneSet(
                list(track(pool.map(store.add, scenes), "Reading scenes", len(scenes))), store
            )
        finally:
            pool.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        return len(self.scenes)

    def __iter__(self) -> Iterator[StoredScene]:
        return iter(self.scenes)

    def __add__(self, other: "SceneSet") -> "SceneSet":
        return self.with_scenes([*self, *other])

    def with_scenes(self, scenes: Sequence[StoredScene]) -> "SceneSet":
        return SceneSet(scenes, self._store)

    def where(self, keep_fn: Callable[[StoredScene], bool]) -> "SceneSet":
        return self.with_scenes([scene for scene in self if keep_fn(scene)])

    @property
    def frame_counts(self) -> Int[np.ndarray, "scenes"]:
        return np.array([scene.num_frames for scene in self], int)

    def views(self, frames: Sequence[tuple[StoredScene, int]]) -> Views:
        """Some frames, each given by its scene and its place in it."""
        resized = [self._store.resized(scene, frame) for scene, frame in frames]
        pixels = np.stack([self._store.preprocessing.crop(image) for image in resized])
        return Views(pixels, resized, np.array([scene.sizes[frame] for scene, frame in frames]))

    def anchors(self) -> Views:
        return self.views([(scene, anchor_index(scene.num_frames)) for scene in self])

    def examples(self, labels: Mapping[str, int]) -> Examples:
        """The scenes as training data, given the output for each class name."""

        def read(scenes: np.ndarray, frames: np.ndarray) -> np.ndarray:
            return self.views(
                [(self.scenes[i], j) for i, j in zip(scenes, frames, strict=True)]
            ).pixels

        outputs = np.array([labels[str(scene.label)] for scene in self], np.int32)
        return Examples(outputs, self.frame_counts, read)

    def batches(self, size: int) -> list["SceneSet"]:
        return [self.with_scenes(self.scenes[i : i + size]) for i in range(0, len(self), size)]

    def frame_batches(self, size: int) -> Iterator[UInt8[np.ndarray, "frames height width 3"]]:
        """Every frame of every scene in order, `size` at a time."""
        frames = ((scene, frame) for scene in self for frame in range(scene.num_frames))
        while batch := list(itertools.islice(frames, size)):
            yield self.views(batch).pixels
