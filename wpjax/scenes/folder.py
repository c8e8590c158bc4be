"""Scenes from a folder laid out as `[train|val|test/][class/]scene`."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from natsort import natsorted, ns

from wpjax.errors import InputError
from wpjax.scenes.images import IMAGE_SUFFIXES, read_image
from wpjax.scenes.scene import MAX_FRAMES, Frame, Scene, Split, evenly_spaced
from wpjax.scenes.video import VIDEO_SUFFIXES, read_video

_LAYOUT = "[train|val|test/][class/]scene, a scene being a folder of frames or a video"
_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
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
    if (num_frames is not None and num_frames < 2) or (window is not None and not window > 0):
        raise InputError("A scene needs at least two frames, and a window of positive length.")
    found = dict(_find(root, depth=0))
    if not found:
        raise InputError(f"{root} holds no images or videos. Lay it out as {_LAYOUT}.")
    places = {path: _place(path, root) for path in found}
    _check_same_layout(places)
    scenes = []
    for path, files in found.items():
        if files:
            files = [files[index] for index in evenly_spaced(len(files), num_frames)]
            if len(files) > MAX_FRAMES:
                raise InputError(f"{path} has over {MAX_FRAMES} frames. Pick some with --frames.")
            read = functools.partial(_read_files, path, [file.name for file in files])
        else:
            read = functools.partial(read_video, path, num_frames, window)
        split, label = places[path]
        name = "/".join(path.relative_to(root).parts) or root.resolve().name
        scenes.append(Scene(_composed(name), read, label, split))
    return scenes


def _read_files(folder: Path, names: Sequence[str]) -> Iterator[Frame]:
    return (Frame(read_image(folder / name)) for name in names)


def _composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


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
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(_SYSTEM_NAMES)]
    entries = natsorted(sorted(entries), key=lambda entry: entry.name, alg=ns.IGNORECASE | ns.PATH)
    frames = [
        entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES and not entry.is_dir()
    ]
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
    split = _SPLIT_NAMES.get(parents[0].lower()) if parents else None
    classes = parents[1:] if split else parents
    if len(classes) > 1:
        raise InputError(f"{path} lies too deep in {root}. Lay the scenes out as {_LAYOUT}.")
    return split, _composed(classes[0]) if classes else None


def _check_same_layout(places: dict[Path, tuple[Split | None, str | None]]) -> None:
    for position, kind in enumerate(("split", "class")):
        examples = {place[position] is None: path for path, place in places.items()}
        if len(examples) == 2:
            raise InputError(
                f"{examples[False]} is in a {kind} folder but {examples[True]} is not. "
                f"Put every scene in a {kind} folder, or none."
            )
