"""Reading evenly spaced frames from the middle of a video, and decoding little else."""

import bisect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wpjax.errors import InputError
from wpjax.scenes.scene import Frame

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"),
    *(".ogv", ".webm", ".wmv"),
}
DEFAULT_FRAMES = 21
DEFAULT_WINDOW_SECONDS = 10.0  # A longer stretch is rarely one scene.
_TICK = 1e-6  # In seconds: less than any frame lasts, and more than times round by.
# These containers seek to the exact keyframe, and stamp each frame with when it is shown.
_SEEKABLE = {"mp4", "matroska"}


def read_video(
    path: Path,
    num_frames: int | None = None,
    window: float | None = None,
    span: tuple[float, float] | None = None,
) -> Iterator[Frame]:
    """`num_frames` upright frames from the middle `window` seconds, or all of them if fewer.

    Args:
        span: The start and the end, in seconds, of the part to read. Without a `window`, the
            frames then cover all of it.
    """
    return (frame for _, frame in read_numbered(path, num_frames, window, span))


def read_numbered(
    path: Path,
    num_frames: int | None,
    window: float | None,
    span: tuple[float, float] | None = None,
) -> Iterator[tuple[int, Frame]]:
    """`read_video`, with each frame's place in the whole video."""
    import av
    from av.error import FFmpegError

    try:
        with av.open(path) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video stream. Replace or remove it.")
            times, keyframes = _index(container, path)
            seconds = (times - times[0]) * float(container.streams.video[0].time_base or 0)
        wanted = _choose(path, seconds, num_frames or DEFAULT_FRAMES, window, span)
        distinct, repeats = np.unique(wanted, return_counts=True)
        with av.open(path) as container:
            if _SEEKABLE.isdisjoint(container.format.name.split(",")):
                frames = _decode_from_start(container, distinct)
            else:
                frames = _decode_from_keyframes(container, times[distinct], keyframes)
            for number, count, frame in zip(distinct, repeats, frames, strict=True):
                if frame is None:
                    raise _damaged(path)
                upright = Frame(frame.to_image().rotate(frame.rotation, expand=True))
                yield from [(int(number), upright)] * count
    except FFmpegError as error:
        message = f"{path} cannot be read ({error.strerror}). Replace or remove it."
        raise InputError(message) from error


def _choose(
    path: Path,
    seconds: np.ndarray,
    count: int,
    window: float | None,
    span: tuple[float, float] | None,
) -> np.ndarray:
    """The frames on show at evenly spaced times, so that a variable frame rate changes nothing."""
    start, end = span or (0, np.inf)
    if start > seconds[-1] + _TICK:
        raise InputError(f"{path} lasts {seconds[-1]:.1f} s, so no clip of it starts at {start} s.")
    end, length = min(end, seconds[-1]), window or (np.inf if span else DEFAULT_WINDOW_SECONDS)
    distances = np.abs(seconds - (start + end) / 2)
    (inside,) = np.nonzero(distances <= max(min(length, end - start) / 2 + _TICK, distances.min()))
    if len(inside) <= count:
        return inside
    shown = seconds[inside]
    moments = np.linspace(shown[0], shown[-1], count) + np.diff(shown).min() / 2
    return inside[np.searchsorted(shown, moments + _TICK, "right") - 1]


def _index(container: Any, path: Path) -> tuple[np.ndarray, list[int]]:
    """When each frame and each keyframe is shown, found without decoding."""
    times, keyframes = [], []
    for packet in container.demux(video=0):
        if packet.is_corrupt:
            raise _damaged(path)
        time = packet.dts if packet.pts is None else packet.pts
        if packet.size and time is not None:
            times += [time] * (not packet.is_discard)
            keyframes += [time] * packet.is_keyframe
    if not times:
        raise InputError(f"{path} holds no frames. Replace or remove it.")
    return np.unique(times), sorted(keyframes)


def _decode_from_keyframes(
    container: Any, times: np.ndarray, keyframes: list[int]
) -> Iterator[Any]:
    frames, position = container.decode(video=0), min(keyframes, default=0)
    for time in times:
        earlier = bisect.bisect_right(keyframes, time)
        if earlier and keyframes[earlier - 1] > position:
            container.seek(keyframes[earlier - 1], stream=container.streams.video[0])
            frames = container.decode(video=0)
        yield next((frame for frame in frames if frame.pts >= time), None)
        position = time


def _decode_from_start(container: Any, indices: np.ndarray) -> Iterator[Any]:
    frames = enumerate(container.decode(video=0))
    for wanted in indices:
        yield next((frame for index, frame in frames if index == wanted), None)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged or cut short. Replace or remove it.")
