"""Reading evenly spaced frames from the middle of a video, and decoding little else."""

import bisect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wpjax.errors import InputError
from wpjax.scenes.scene import Frame, evenly_spaced

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"),
    *(".ogv", ".webm", ".wmv"),
}
DEFAULT_FRAMES = 21
DEFAULT_WINDOW_SECONDS = 10.0  # A longer stretch is rarely one scene.
# These containers seek to the exact keyframe, and stamp each frame with when it is shown.
_SEEKABLE = {"mp4", "matroska"}


def read_video(
    path: Path, num_frames: int | None = None, window: float | None = None
) -> Iterator[Frame]:
    """`num_frames` upright frames from the middle `window` seconds, or all of them if fewer."""
    import av
    from av.error import FFmpegError

    try:
        with av.open(path) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video stream. Replace or remove it.")
            times, keyframes = _index(container, path)
            half = (window or DEFAULT_WINDOW_SECONDS) / 2 / container.streams.video[0].time_base  # pyright: ignore
        distances = np.abs(times - (times[0] + times[-1]) / 2)
        (inside,) = np.nonzero(distances <= max(float(half), distances.min()))
        wanted = inside[evenly_spaced(len(inside), num_frames or DEFAULT_FRAMES)]
        with av.open(path) as container:
            if _SEEKABLE.isdisjoint(container.format.name.split(",")):
                frames = _decode_from_start(container, wanted)
            else:
                frames = _decode_from_keyframes(container, times[wanted], keyframes)
            for frame in frames:
                if frame is None:
                    raise _damaged(path)
                yield Frame(frame.to_image().rotate(frame.rotation, expand=True))
    except FFmpegError as error:
        message = f"{path} cannot be read ({error.strerror}). Replace or remove it."
        raise InputError(message) from error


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
