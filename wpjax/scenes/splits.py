"""Dividing scenes, never frames, between training, validation and test."""

import collections
import hashlib
from collections.abc import Mapping, Sequence

from wpjax.errors import InputError
from wpjax.scenes.scene import Split
from wpjax.scenes.store import StoredScene

_SHARES: dict[Split, int] = {"train": 5, "val": 2, "test": 3}
# A 90% interval needs nine scenes, and a third of the validation scenes set it.
_MIN_CALIBRATION_SCENES = 9


def stable_order(scenes: Sequence[StoredScene], salt: str = "") -> list[StoredScene]:
    """A shuffle that is the same on every machine and for every order of the input."""
    return sorted(scenes, key=lambda scene: hashlib.sha256((salt + scene.name).encode()).digest())


def assign_splits(scenes: Sequence[StoredScene]) -> list[StoredScene]:
    """Give every scene a split: 50/20/30 within each class, unless the source has its own.

    With training and test scenes only, validation takes 2/7 of the former. With training and
    validation scenes only, test takes 3/5 of the latter. A single split counts as none.
    """
    given = {scene.split for scene in scenes}
    if len(given) > 1:
        _refuse_copies_across_splits(scenes)
    if None in given or len(given) == 1:
        pool, shares = scenes, _SHARES
    elif given == {"train", "test"}:
        pool, shares = [x for x in scenes if x.split == "train"], {"train": 5, "val": 2}
    elif given == {"train", "val"}:
        pool, shares = [x for x in scenes if x.split == "val"], {"val": 2, "test": 3}
    else:
        return list(scenes)
    dealt = _deal(pool, shares)  # pyright: ignore[reportArgumentType]
    return [scene._replace(split=dealt.get(scene.digest, scene.split)) for scene in scenes]


def _deal(scenes: Sequence[StoredScene], shares: Mapping[Split, int]) -> dict[str, Split]:
    """A split for each distinct content, so that copies of a scene stay together."""
    by_class = collections.defaultdict(list)
    for scene in {scene.digest: scene for scene in stable_order(scenes)}.values():
        by_class[scene.label or ""].append(scene)
    total, dealt = sum(shares.values()), {}
    owed = dict.fromkeys(shares, 0)
    for _, members in sorted(by_class.items()):
        counts = {split: len(members) * share // total for split, share in shares.items()}
        if "train" in counts:
            counts["train"] = max(counts["train"], 1)
        owed = {x: owed[x] + len(members) * shares[x] - total * counts[x] for x in shares}
        # What rounding leaves goes where it is most owed, so small classes also fill every split.
        left = len(members) - sum(counts.values())
        for split in sorted(shares, key=lambda x: -owed[x])[:left]:
            counts[split] += 1
            owed[split] -= total
        splits = [split for split, count in counts.items() for _ in range(count)]
        dealt |= {scene.digest: split for scene, split in zip(members, splits, strict=True)}
    return dealt


def _refuse_copies_across_splits(scenes: Sequence[StoredScene]) -> None:
    first_seen: dict[str, StoredScene] = {}
    for scene in scenes:
        if (twin := first_seen.setdefault(scene.digest, scene)).split != scene.split:
            raise InputError(
                f"{twin.name} and {scene.name} hold the same frames but lie in different splits. "
                "Remove one of them."
            )


def calibration_names(validation: Sequence[StoredScene]) -> set[str]:
    """The validation scenes kept from every fit and choice, to set intervals and thresholds."""
    count = len(validation) // 3
    if count < _MIN_CALIBRATION_SCENES:
        return set()
    held = {scene.digest for scene in stable_order(validation, salt="calibration")[:count]}
    return {scene.name for scene in validation if scene.digest in held}
