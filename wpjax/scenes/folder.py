"""Scenes from a folder laid out as `[train|val|test/][class/]scene`."""

import functools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted, ns

from wpjax.errors import InputError
from wpjax.scenes.images import is_image, read_frames
from wpjax.scenes.scene import SPLIT_NAMES, Scene, Split, check_sampling, pick_frames
from wpjax.scenes.video import VIDEO_SUFFIXES, read_video

_LAYOUT = "[train|val|test/][class/]scene, a scene being a folder of frames or a video"
_SYSTEM_NAMES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_MAX_DEPTH = 12


def read_folder(
    root: str | Path, num_frames: int | None = None, window: float | None = None
) -> list[Scene]:
    """Find the scenes under `root`, which may itself be one scene. No frame is read yet.

    Args:
        num_frames: Take this many evenly spaced frames. By default a folder gives all of its
            frames, and a video 21.
        window: The seconds in the middle of a video to take them from; by default 10.
    """
    root = Path(root).expanduser()
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder laid out as {_LAYOUT}.")
    check_sampling(num_frames, window)
    found = dict(_find(root, depth=0))
    if not found:
        raise InputError(f"{root} holds no images or videos. Lay it out as {_LAYOUT}.")
    places = {path: _place(path, root) for path in found}
    _check_same_layout(places)
    scenes = []
    for path, files in found.items():
        if files:
            names = [file.name for file in pick_frames(path, files, num_frames)]
            read = functools.partial(read_frames, path, names)
        else:
            read = functools.partial(read_video, path, num_frames, window)
        split, label = places[path]
        name = "/".join(path.relative_to(root).parts) or root.resolve().name
        scenes.append(Scene(composed(name), read, label, split))
    return scenes


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


def list_folder(path: Path) -> list[Path]:
    """A folder's entries in natural order, without those that operating systems leave."""
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(_SYSTEM_NAMES)]
    return natsorted(sorted(entries), lambda x: composed(x.name), alg=ns.IGNORECASE | ns.PATH)


def _find(path: Path, depth: int) -> Iterator[tuple[Path, list[Path]]]:
    """Each scene's path, with its frames unless it is a video."""
    if not path.is_dir():
        if path.suffix.lower() in VIDEO_SUFFIXES:
            yield path, []
        return
    if depth > _MAX_DEPTH:
        raise InputError(f"{path} lies too deep, perhaps in a loop of links. Move it away.")
    if (path / "config.json").is_file() and (path / "scenes.json").is_file():
        return  # A run folder, whose figures are no scene.
    entries = list_folder(path)
    frames = list(filter(is_image, entries))
    nested = [scene for entry in entries for scene in _find(entry, depth + 1)]
    if frames and nested:
        raise InputError(
            f"{frames[0]} lies beside the scene {nested[0][0]}, so {path} is neither one scene nor "
            "a folder of scenes. Move the loose images into a folder of their own, or away."
        )
    yield from [(path, frames)] if frames else nested


def _place(path: Path, root: Path) -> tuple[Split | None, str | None]:
    """The split and the class that the folders above a scene name."""
    parents = list(path.relative_to(root).parts[:-1])
    split = SPLIT_NAMES.get(parents[0].lower()) if parents else None
    classes = parents[1:] if split else parents
    if len(classes) > 1:
        raise InputError(f"{path} lies too deep in {root}. Lay the scenes out as {_LAYOUT}.")
    return split, composed(classes[0]) if classes else None


def _check_same_layout(places: dict[Path, tuple[Split | None, str | None]]) -> None:
    for position, kind in enumerate(("split", "class")):
        examples = {place[position] is None: path for path, place in places.items()}
        if len(examples) == 2:
            raise InputError(
                f"{examples[False]} is in a {kind} folder but {examples[True]} is not. "
                f"Put every scene in a {kind} folder, or none."
            )
