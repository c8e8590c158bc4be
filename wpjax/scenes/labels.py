"""Matching the scenes' labels to a classifier's outputs: by name or by a map, never by order."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

from wpjax.errors import InputError


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def match_labels(
    labels: Collection[str],
    class_names: Sequence[str],
    class_map: Mapping[str, int | str] | None = None,
) -> dict[str, int] | None:
    """The output for each label, or `None` unless every label names exactly one.

    Args:
        class_map: For some labels, the number or the name of their output.
    """
    synonyms = collections.defaultdict(set)
    for index, name in enumerate(class_names):
        for synonym in (name, *name.split(",")):
            synonyms[_plain(synonym)].add(index)
    exact = collections.Counter(class_names)

    def find(name: int | str) -> int | None:
        if isinstance(name, int):
            return name if 0 <= name < len(class_names) else None
        if exact[name] == 1:
            return class_names.index(name)
        candidates = synonyms[_plain(str(name))]
        return next(iter(candidates)) if len(candidates) == 1 else None

    matched = {label: find((class_map or {}).get(label, label)) for label in labels}
    unmatched = sorted(label for label, index in matched.items() if index is None)
    if unmatched and class_map is not None:
        raise InputError(
            f"The class map does not send {unmatched[0]!r} to one of the model's outputs. "
            f"Give it a class name, or a number from 0 to {len(class_names) - 1}."
        )
    return None if unmatched or not matched else matched  # pyright: ignore[reportReturnType]
