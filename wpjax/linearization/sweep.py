"""One pass forwards and one sweep backwards that carries every class's cotangent.

Each weight's share is taken as the sweep reaches it, so the Jacobian never exists whole.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from wpjax.linearization import shares
from wpjax.linearization.forms import Block, Factor
from wpjax.linearization.hoisting import Hoisted
from wpjax.linearization.lanes import Lanes, num_lanes
from wpjax.linearization.layers import Layer
from wpjax.linearization.segments import Placement, Segment, Values
from wpjax.linearization.stacks import Stack, class_axis
from wpjax.networks.devices import on_cpu
from wpjax.networks.lowering import with_fast_sums

Blocks = tuple[Block | Factor, ...]
_EFFICIENT_ROWS = 3072


class _Compiled(NamedTuple):
    """A segment's functions, each over a batch of images."""

    forward: Callable[[Values], Values]
    backward: Hoisted
    shares: Callable[..., list[list[Array]]]


def _holds_rows(layer: Layer) -> bool:
    """Whether W is smaller than G, and so is the better thing to hold until all classes are in."""
    return layer.inputs < layer.positions


@functools.lru_cache(maxsize=512)
def _compile(segment: Segment, precision: Any) -> _Compiled:
    kept = {*segment.outputs, *segment.products}
    saved_axes = segment.image_axes({*segment.inputs, *segment.products})

    def forward(inputs: Values) -> Values:
        values = segment.run(inputs)
        return {value: values[value] for value in kept}

    def backward(saved: Values, cotangents: Values) -> tuple[Values, list[Array]]:
        values = segment.run(saved)
        pulled = segment.pull_back(values, cotangents, precision)
        held = []
        for layer in segment.layers:
            part = layer.cotangents(pulled.pop(layer.output).classes_first)
            if _holds_rows(layer):
                part = shares.layer_rows(layer.patches(values[layer.input]), part, precision)
            held.append(part.reshape(len(part), -1))  # As a matrix it is written in one pass.
        return {value: stack.array for value, stack in pulled.items()}, held

    def take_shares(
        saved: Values, held: list[list[Array]], rows: list[list[Array]], blocks: list[Blocks]
    ) -> list[list[Array]]:
        values, share_fns = segment.run(saved), []
        for layer, parts in zip(segment.layers, held, strict=True):
            groups = [x.reshape(len(x), -1, layer.outputs) for x in parts]
            if _holds_rows(layer):
                whole = jnp.concatenate(groups, axis=1)
                share_fns.append(functools.partial(shares.layer_rows_share, layer, whole))
            else:
                patches = layer.patches(values[layer.input])
                share_fns.append(functools.partial(shares.layer_share, layer, patches, groups))
        share_fns += [
            functools.partial(
                shares.rows_share, jnp.concatenate([Stack(x).classes_first for x in parts])
            )
            for parts in rows
        ]
        return [
            [share_fn(block, precision) for block in own]
            for share_fn, own in zip(share_fns, blocks, strict=True)
        ]

    def over_images(fn: Callable[..., Any], in_axes: Any, out_axes: Any = 0) -> Any:
        # A segment that works on weights alone has no axis to map over.
        return jax.vmap(fn, in_axes, out_axes) if jax.tree.leaves(in_axes) else fn

    input_axes = segment.image_axes(segment.inputs)
    return _Compiled(
        jax.jit(over_images(forward, (input_axes,), segment.image_axes(kept))),
        Hoisted(with_fast_sums(over_images(backward, (saved_axes, 0)))),
        jax.jit(over_images(take_shares, (saved_axes, 0, 0, None))),
    )


class Sweep:
    """The sweep of one program, for one set of varied weights."""

    def __init__(self, placements: Sequence[Placement], logits: int, precision: Any) -> None:
        self.placements, self.logits = placements, logits
        self._compiled = [_compile(placement.segment, precision) for placement in placements]

    def entries_per_image(self, classes: int, cotangent_entries: int) -> int:
        """An estimate of the most numbers that exist at once for each image."""
        peak = max(
            (1 + num_lanes()) * classes * x.carried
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
        images, classes = seeds.shape[:2]
        saved, pending = self._forwards(values), collections.deque()
        groups: list[Values] = [{self.logits: jnp.moveaxis(seeds, 1, _class_axis(seeds))}]
        with Lanes() as lanes:
            for placement, compiled in zip(
                self.placements[::-1], self._compiled[::-1], strict=True
            ):
                own_saved = saved.pop()
                if placement.segment.active.isdisjoint(placement.segment.outputs):
                    continue
                size = _classes_per_group(placement, images, classes, cotangent_entries)
                groups = _regroup(groups, size)
                held = _backwards(placement, compiled, own_saved, groups, lanes)
                if weights := (*placement.layer_weights, *placement.other_weights):
                    rows = [[group.pop(x) for group in groups] for x in placement.other_weights]
                    own_blocks = [blocks[x] for x in weights]
                    pending.append(
                        (weights, lanes.start(compiled.shares, own_saved, held, rows, own_blocks))
                    )
                    del held, rows
                while pending and pending[0][1].done():
                    yield _by_weight(*pending.popleft())
            yield from itertools.starmap(_by_weight, pending)

    def _forwards(self, values: Values) -> list[Values]:
        """What each segment needs on the way back."""
        values, saved = dict(values), []
        for placement, compiled in zip(self.placements, self._compiled, strict=True):
            segment = placement.segment
            inputs = placement.localize(values, segment.inputs)
            results = compiled.forward(inputs)
            values |= placement.globalize({x: results[x] for x in segment.outputs})
            saved.append(inputs | {x: results[x] for x in segment.products})
        return saved


def _backwards(
    placement: Placement, compiled: _Compiled, saved: Values, groups: list[Values], lanes: Lanes
) -> list[list[Array]]:
    """Carry each group's cotangents through a segment. Returns what each layer holds of each."""
    outputs = placement.segment.active.intersection(placement.segment.outputs)
    incoming = [{x: group.pop(placement.numbers[x]) for x in outputs} for group in groups]
    started = [lanes.start(*call) for call in compiled.backward.calls(saved, incoming)]
    held = []
    for group, future in zip(groups, started, strict=True):
        pulled, parts = future.result()
        for value, cotangent in placement.globalize(pulled).items():
            group[value] = group[value] + cotangent if value in group else cotangent
        held.append(parts)
    return [list(parts) for parts in zip(*held, strict=True)]


def _by_weight(weights: Sequence[int], found: Future[list[list[Array]]]) -> dict[int, list[Array]]:
    return dict(zip(weights, found.result(), strict=True))


def _classes_per_group(placement: Placement, images: int, classes: int, entries: int) -> int:
    """As many as fit in `entries`. If possible a divisor, since a smaller group compiles again."""
    most = entries // (images * placement.widest)
    if on_cpu() and (layers := placement.segment.layers):  # Just enough for efficient products.
        most = min(most, -(-_EFFICIENT_ROWS // (images * min(x.positions for x in layers))))
    most = max(1, min(most, classes))
    divisor = max(size for size in range(1, most + 1) if classes % size == 0)
    return divisor if 2 * divisor >= most else -(-classes // -(-classes // most))


def _class_axis(cotangents: Array) -> int:
    """In the stacked cotangents of a batch of images."""
    return 1 + class_axis(cotangents.ndim - 2)


def _regroup(groups: list[Values], size: int) -> list[Values]:
    if all(x.shape[_class_axis(x)] == size for x in groups[0].values()):
        return groups
    return _split_classes(groups, size)


@functools.partial(jax.jit, static_argnums=1)
def _split_classes(groups: list[Values], size: int) -> list[Values]:
    def split(parts: list[Array]) -> list[Array]:
        whole = jnp.concatenate(parts, axis := _class_axis(parts[0]))
        return jnp.split(whole, [*range(size, whole.shape[axis], size)], axis)

    pieces = [split([group[value] for group in groups]) for value in groups[0]]
    return [dict(zip(groups[0], own, strict=True)) for own in zip(*pieces, strict=True)]
