"""The run folder: where each thing is kept, written whole or not at all."""

import contextlib
import functools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wpjax.errors import InputError
from wpjax.metrics.measures import Measures, ragged_measures
from wpjax.trees import Tree, load_tree, save_tree

FORMAT_VERSION = 1
BASE = "base"  # The classifier that a run is about, as opposed to a method's own.
PARTS = ("validation", "calibration", "test")


class SceneRecord(NamedTuple):
    """One scene of a run.

    Attributes:
        part: Which of `PARTS` it serves in, if any. Training and one-frame scenes serve in none.
        measured: Whether it counts towards the share of scenes that flicker.
    """

    name: str
    label: str | None
    split: str
    frames: int
    part: str | None
    measured: bool


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as partial:
        partial.write_text(text, "utf-8", newline="")


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


class Run:
    """A run folder. See docs/formats.md."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    @staticmethod
    def open(path: str | Path) -> "Run":
        """A finished run."""
        run = Run(path)
        if run.config and not (run.path / "results.json").is_file():
            raise InputError(f"The run {run.path} is unfinished. Repeat its command to finish it.")
        return run

    @functools.cached_property
    def config(self) -> Tree:
        config = self.read_json("config.json") if (self.path / "config.json").is_file() else None
        if not isinstance(config, dict) or "format_version" not in config:
            raise InputError(f"{self.path} is not a run folder. `wpjax evaluate --out` makes one.")
        if config["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was made by a later wpjax. Upgrade to open it.")
        return config

    @functools.cached_property
    def scenes(self) -> list[SceneRecord]:
        return [SceneRecord(**record) for record in self.read_json("scenes.json")]

    @property
    def results(self) -> Tree:
        return self.read_json("results.json")

    @property
    def model_path(self) -> Path:
        return self.path / "model.safetensors"

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise InputError(f"{self.path / name} is damaged ({error}). Restore it.") from error

    def write_json(self, name: str, value: Any) -> None:
        write_text(self.path / name, to_json(value))

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.safetensors").is_file()

    def read(self, name: str) -> Tree:
        return load_tree(self.path / f"{name}.safetensors")

    def write(self, name: str, tree: Tree) -> None:
        with writing(self.path / f"{name}.safetensors") as partial:
            save_tree(partial, tree)

    def rows(self, *parts: str) -> Int[np.ndarray, "scenes"]:
        """The positions among `scenes` of those that serve in these parts."""
        return np.flatnonzero([scene.part in parts for scene in self.scenes])

    def logits_path(self, classifier: str) -> Path:
        return self.path / "logits" / f"{classifier}.npy"

    def write_logits(
        self, classifier: str, batches: Iterable[np.ndarray], num_classes: int
    ) -> None:
        """Stream to disk the logits of every frame of the scenes that are measured or scored."""
        header = {
            "descr": "<f4",
            "fortran_order": False,
            "shape": (int(self._ends[-1]), num_classes),
        }
        with writing(self.logits_path(classifier)) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for batch in batches:
                file.write(batch.astype("<f4").tobytes())

    def logits(
        self, rows: Iterable[int], classifier: str = BASE
    ) -> list[Float[np.ndarray, "frames classes"]]:
        """Each of these scenes' logits, which stay on disk until they are used."""
        table, ends = np.load(self.logits_path(classifier), mmap_mode="r"), self._ends
        return [np.asarray(table[ends[row] : ends[row + 1]]) for row in rows]

    def measures(self, rows: Iterable[int], classifier: str = BASE) -> Measures:
        return ragged_measures(self.logits(rows, classifier))

    @functools.cached_property
    def _ends(self) -> Int[np.ndarray, "scenes+1"]:
        return np.cumsum([0, *(x.frames * bool(x.part or x.measured) for x in self.scenes)])

    def methods(self) -> list[str]:
        """The methods that are finished."""
        return [name for name in self.config["methods"] if self.has(f"methods/{name}/test")]

    def classifier_of(self, method: str) -> str:
        """Whose paragon a method is scored against."""
        return method if self.logits_path(method).is_file() else BASE

    def state(self, method: str) -> Tree:
        """What a method fitted, with the states of the methods that it uses."""
        used = {name: self.state(name) for name in self.config["methods"][method]["uses"]}
        return self.read(f"methods/{method}/state") | used

    def predicted(self, method: str, part: str) -> Measures:
        return Measures(**self.read(f"methods/{method}/{part}")["measures"])

    def gaussian_batches(self, method: str, part: str) -> Iterator[Tree]:
        """A linearised method's means, classes and layers' shares, some scenes at a time."""
        return map(load_tree, sorted((self.path / "methods" / method).glob(f"{part}-shares-*")))
