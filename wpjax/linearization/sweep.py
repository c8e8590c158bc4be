"""One pass forwards and one sweep backwards that carries every class's cotangent.

Each weight's share is taken as the sweep reaches it, so the Jacobian never exists whole.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from jax import Array
from jaxtyping import Float

from wpjax.linearization.class_groups import classes_per_group, one_group, regroup
from wpjax.linearization.lanes import Lanes, num_lanes
from wpjax.linearization.passes import Blocks, Passes, compile_segment
from wpjax.linearization.segments import Placement, Values


class Sweep:
    """The sweep of one program, for one set of varied weights."""

    def __init__(self, placements: Sequence[Placement], logits: int, precision: Any) -> None:
        self.placements, self.logits = placements, logits
        self._segments = [(x, compile_segment(x.segment, precision)) for x in placements]

    def entries_per_image(self, classes: int, cotangent_entries: int) -> int:
        """An estimate of the most numbers that exist at once for each image."""
        peak = max(
            classes * (2 * x.carried + (1 + num_lanes()) * x.held)
            + 10 * num_lanes() * min(classes * x.widest, max(cotangent_entries, x.widest))
            for x in self.placements
        )
        return sum(x.saved for x in self.placements) + peak + 4 * classes**2

    def shares(
        self,
        values: Values,
        seeds: Float[Array, "images classes 1 outputs"],
        blocks: Mapping[int, Blocks],
        cotangent_entries: int,
    ) -> Iterator[dict[int, list[Array]]]:
        """For each segment from the last, its weights' shares: one for each of their blocks.

        Args:
            values: The program's arguments and constants, with a leading axis on the image.
            seeds: The cotangents of the logits.
            cotangent_entries: Classes go back in groups whose cotangents are no larger than this.
        """
        (images, classes), groups = seeds.shape[:2], one_group(self.logits, seeds)
        all_saved, pending = self._forwards(values), collections.deque()
        with Lanes() as lanes:
            for placement, passes in reversed(self._segments):
                saved = all_saved.pop()
                if placement.segment.active.isdisjoint(placement.segment.outputs):
                    continue
                size = classes_per_group(placement, images, classes, cotangent_entries)
                groups = regroup(groups, size)
                held = _backwards(placement, passes, saved, groups, lanes)
                if weights := (*placement.layer_weights, *placement.other_weights):
                    rows = [[group.pop(x) for group in groups] for x in placement.other_weights]
                    own = [blocks[x] for x in weights]
                    pending.append((weights, lanes.start(passes.shares, saved, held, rows, own)))
                    del held, rows
                while pending and pending[0][1].done():
                    yield _by_weight(*pending.popleft())
            yield from itertools.starmap(_by_weight, pending)

    def _forwards(self, values: Values) -> list[Values]:
        """What each segment needs on the way back."""
        values, saved = dict(values), []
        for placement, passes in self._segments:
            segment = placement.segment
            inputs = placement.localize(values, segment.inputs)
            results = passes.forward(inputs)
            values |= placement.globalize({x: results[x] for x in segment.outputs})
            saved.append(inputs | {x: results[x] for x in segment.products})
        return saved


def _backwards(
    placement: Placement, passes: Passes, saved: Values, groups: list[Values], lanes: Lanes
) -> list[list[Array]]:
    """Carry each group's cotangents through a segment. Returns what each layer holds of each."""
    outputs = placement.segment.active.intersection(placement.segment.outputs)
    incoming = [{x: group.pop(placement.numbers[x]) for x in outputs} for group in groups]
    started = [lanes.start(*call) for call in passes.backward.calls(saved, incoming)]
    held = []
    for group, future in zip(groups, started, strict=True):
        pulled, parts = future.result()
        for value, cotangent in placement.globalize(pulled).items():
            group[value] = group[value] + cotangent if value in group else cotangent
        held.append(parts)
    return [list(parts) for parts in zip(*held, strict=True)]


def _by_weight(weights: Sequence[int], found: Future[list[list[Array]]]) -> dict[int, list[Array]]:
    return dict(zip(weights, found.result(), strict=True))
