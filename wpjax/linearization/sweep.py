"""One pass forwards and one sweep backwards that carries every class's cotangent.

Each weight's share is taken as the sweep reaches it, so the Jacobian never exists whole.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from wpjax.linearization import shares
from wpjax.linearization.forms import Block, Factor, is_traced
from wpjax.linearization.layers import Layer
from wpjax.linearization.segments import Placement, Segment, Values
from wpjax.networks.devices import on_cpu
from wpjax.networks.lowering import with_fast_sums

Blocks = tuple[Block | Factor, ...]
_EFFICIENT_ROWS = 3072


class _Compiled(NamedTuple):
    """A segment's functions, each over a batch of images."""

    forward: Callable[[Values], Values]
    patches: Callable[[Values], Values]
    backward: Callable[[Values, Values, Values], tuple[Values, list[Array]]]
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

    def gather_patches(saved: Values) -> Values:
        values = segment.run(saved)
        return {x.output: x.patches(values[x.input]) for x in segment.layers if _holds_rows(x)}

    def backward(saved: Values, patches: Values, cotangents: Values) -> tuple[Values, list[Array]]:
        pulled = segment.pull_back(saved, cotangents, precision)
        held = []
        for layer in segment.layers:
            part = layer.cotangents(pulled.pop(layer.output))
            if _holds_rows(layer):
                part = shares.layer_rows(patches[layer.output], part, precision)
            held.append(part.reshape(len(part), -1))  # As a matrix it is written in one pass.
        return pulled, held

    def take_shares(
        saved: Values, held: list[list[Array]], rows: list[list[Array]], blocks: list[Blocks]
    ) -> list[list[Array]]:
        values, share_fns = segment.run(saved), []
        for layer, parts in zip(segment.layers, held, strict=True):
            whole = jnp.concatenate(parts, axis=1).reshape(len(parts[0]), -1, layer.outputs)
            if _holds_rows(layer):
                share_fns.append(functools.partial(shares.layer_rows_share, layer, whole))
            else:
                patches = layer.patches(values[layer.input])
                share_fns.append(functools.partial(shares.layer_share, layer, patches, whole))
        share_fns += [functools.partial(shares.rows_share, jnp.concatenate(x)) for x in rows]
        return [
            [share_fn(block, precision) for block in own]
            for share_fn, own in zip(share_fns, blocks, strict=True)
        ]

    def over_images(
        fn: Callable[..., Any], in_axes: Any, out_axes: Any = 0, wrap: Any = lambda f: f
    ) -> Any:
        # A segment that works on weights alone has no axis to map over.
        if not jax.tree.leaves(in_axes):
            return jax.jit(fn)
        return jax.jit(wrap(jax.vmap(fn, in_axes, out_axes)))

    return _Compiled(
        over_images(forward, (segment.image_axes(segment.inputs),), segment.image_axes(kept)),
        over_images(gather_patches, (saved_axes,)),
        over_images(backward, (saved_axes, 0, 0), wrap=with_fast_sums),
        over_images(take_shares, (saved_axes, 0, 0, None)),
    )


class Sweep:
    """The sweep of one program, for one set of varied weights."""

    def __init__(self, placements: Sequence[Placement], logits: int, precision: Any) -> None:
        self.placements, self.logits = placements, logits
        self._compiled = [_compile(placement.segment, precision) for placement in placements]

    def entries_per_image(self, classes: int, cotangent_entries: int) -> int:
        """An estimate of the most numbers that exist at once for each image."""
        peak = max(
            2 * classes * x.carried + 10 * min(classes * x.widest, max(cotangent_entries, x.widest))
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
        values, saved = dict(values), []
        for placement, compiled in zip(self.placements, self._compiled, strict=True):
            segment = placement.segment
            inputs = placement.localize(values, segment.inputs)
            results = compiled.forward(inputs)
            values |= placement.globalize({x: results[x] for x in segment.outputs})
            saved.append(inputs | {x: results[x] for x in segment.products})
        del values

        images, classes = seeds.shape[:2]
        groups: list[Values] = [{self.logits: seeds}]
        for placement, compiled in zip(self.placements[::-1], self._compiled[::-1], strict=True):
            segment, own_saved = placement.segment, saved.pop()
            if not (outputs := segment.active.intersection(segment.outputs)):
                continue
            most = cotangent_entries // (images * placement.widest)
            if on_cpu() and segment.layers:  # No more than it takes to keep the products efficient.
                most = min(
                    most, -(-_EFFICIENT_ROWS // (images * min(x.positions for x in segment.layers)))
                )
            size = _group_size(classes, most)
            groups = _regroup(groups, size)
            held, patches = [], compiled.patches(own_saved)
            for group in groups:
                incoming = {x: group.pop(placement.numbers[x]) for x in outputs}
                pulled, parts = compiled.backward(own_saved, patches, incoming)
                for value, cotangent in placement.globalize(pulled).items():
                    group[value] = group[value] + cotangent if value in group else cotangent
                held.append(_settle(parts))
            if weights := (*placement.layer_weights, *placement.other_weights):
                rows = [[group.pop(x) for group in groups] for x in placement.other_weights]
                held = [list(parts) for parts in zip(*held, strict=True)]
                found = compiled.shares(own_saved, held, rows, [blocks[x] for x in weights])
                del held, rows
                yield dict(zip(weights, _settle(found), strict=True))


def _settle(arrays: Any) -> Any:
    """On a CPU, wait: calls that overlap evict each other's data and each take their own memory."""
    return jax.block_until_ready(arrays) if on_cpu() and not is_traced(arrays) else arrays


def _group_size(classes: int, most: int) -> int:
    """At most `most`, and if possible a divisor, since a smaller last group compiles again."""
    most = max(1, min(most, classes))
    divisor = max(size for size in range(1, most + 1) if classes % size == 0)
    return divisor if 2 * divisor >= most else -(-classes // -(-classes // most))


def _regroup(groups: list[Values], size: int) -> list[Values]:
    if all(leaf.shape[1] == size for leaf in groups[0].values()):
        return groups
    return _split_classes(groups, size)


@functools.partial(jax.jit, static_argnums=1)
def _split_classes(groups: list[Values], size: int) -> list[Values]:
    whole = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *groups)
    starts = range(0, next(iter(whole.values())).shape[1], size)
    return [{value: x[:, i : i + size] for value, x in whole.items()} for i in starts]
