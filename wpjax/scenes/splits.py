"""Dividing scenes, never frames, between training, validation and test."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from wpjax.errors import InputError
from wpjax.scenes.scene import Split, stable_hash
from wpjax.scenes.store import StoredScene

_SHARES: dict[Split, int] = {"train": 5, "val": 2, "test": 3}
# A 90% interval needs nine scenes, and a third of the validation scenes set it.
_MIN_CALIBRATION_SCENES = 9


def stable_order(scenes: Sequence[StoredScene], salt: str = "") -> list[StoredScene]:
    return sorted(scenes, key=lambda scene: stable_hash(salt + scene.name))


def _units(scenes: Sequence[StoredScene], salt: str = "") -> list[list[StoredScene]]:
    """Scenes that must stay together, as copies or as a group, in a stable random order."""
    scenes, first_with = stable_order(scenes, salt), {}
    links = [
        (index, first_with.setdefault(tie, index))
        for index, scene in enumerate(scenes)
        for tie in _ties(scene)
    ]
    graph = sparse.coo_array((np.ones(len(links)), tuple(np.transpose(links))), (len(scenes),) * 2)
    units = collections.defaultdict(list)
    for scene, unit in zip(scenes, csgraph.connected_components(graph, False)[1], strict=True):
        units[unit].append(scene)
    return list(units.values())


def _ties(scene: StoredScene) -> list[tuple[str, str]]:
    group = [] if scene.group is None else [(f"belong to the group {scene.group}", "")]
    return [("hold the same frames", scene.digest), *group]


def assign_splits(scenes: Sequence[StoredScene]) -> list[StoredScene]:
    """Give every scene a split: 50/20/30 within each class, unless the source has its own.

    With training and test scenes only, validation takes 2/7 of the former. With training and
    validation scenes only, test takes 3/5 of the latter. A single split counts as none,
    except that test scenes too few to divide stay test scenes.
    """
    given = {scene.split for scene in scenes}
    if len(given) > 1:
        _refuse_ties_across_splits(scenes)
    if given == {"test"} and len(scenes) < len(_SHARES):
        return list(scenes)
    if None in given or len(given) == 1:
        pool, shares = scenes, _SHARES
    elif given == {"train", "test"}:
        pool, shares = [x for x in scenes if x.split == "train"], {"train": 5, "val": 2}
    elif given == {"train", "val"}:
        pool, shares = [x for x in scenes if x.split == "val"], {"val": 2, "test": 3}
    else:
        return list(scenes)
    dealt = _deal(pool, shares)  # pyright: ignore[reportArgumentType]
    return [scene._replace(split=dealt.get(scene.name, scene.split)) for scene in scenes]


def _deal(scenes: Sequence[StoredScene], shares: Mapping[Split, int]) -> dict[str, Split]:
    """A split for each scene's name. Shares are of units, which count under their first label."""
    by_class = collections.defaultdict(list)
    for unit in _units(scenes):
        by_class[unit[0].label or ""].append(unit)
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
        dealt |= {x.name: split for unit, split in zip(members, splits, strict=True) for x in unit}
    return dealt


def _refuse_ties_across_splits(scenes: Sequence[StoredScene]) -> None:
    first_with: dict[tuple[str, str], StoredScene] = {}
    for scene in scenes:
        for tie in _ties(scene):
            if (twin := first_with.setdefault(tie, scene)).split != scene.split:
                raise InputError(
                    f"{twin.name} and {scene.name} {tie[0]} but lie in different splits. "
                    "Move or remove one of them."
                )


def calibration_names(validation: Sequence[StoredScene]) -> set[str]:
    """The validation scenes kept from every fit and choice, to set intervals and thresholds."""
    if len(validation) // 3 < _MIN_CALIBRATION_SCENES:
        return set()
    units = _units(validation, salt="calibration")
    held = {scene.name for unit in units[: len(units) // 3] for scene in unit}
    return held if len(held) >= _MIN_CALIBRATION_SCENES else set()
