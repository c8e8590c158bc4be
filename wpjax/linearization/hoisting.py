"""Compiling a function in two stages, so that work which many calls share is done once."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
from jaxtyping import PyTree

from wpjax.networks.program import trace

# These only give an array another shape, which its reader does for free and a copy does not.
_VIEWS = ("reshape", "broadcast_in_dim", "squeeze", "slice")


class Hoisted:
    """`fn(fixed, varying)` for one `fixed` and many `varying`."""

    def __init__(self, fn: Callable[[PyTree, PyTree], PyTree]) -> None:
        self._stages = functools.cache(functools.partial(_stages, fn))

    def calls(self, fixed: PyTree, varying: Iterable[PyTree]) -> Iterator[tuple[Any, ...]]:
        """For each of `varying`, the function that is left to call, and its arguments."""
        prepared = {}
        for own in varying:
            leaves, structure = jax.tree.flatten((fixed, own))
            types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
            prepare, finish = self._stages(structure, types)
            if prepare not in prepared:
                prepared[prepare] = prepare(leaves)
            yield finish, leaves, prepared[prepare]


def _stages(fn: Callable[..., Any], structure: Any, types: tuple[Any, ...]) -> tuple[Any, Any]:
    fixed, varying = structure.unflatten(types)
    program, num_fixed = trace(fn, fixed, varying), len(jax.tree.leaves(fixed))
    late = program.downstream(range(num_fixed, len(types)))
    needed = {x for x in program.outputs if isinstance(x, int)}
    late_steps, shared = [], set()
    for step in reversed(program.steps):
        if needed.isdisjoint(step.outputs):
            continue
        if step.outputs[0] in late or step.name in _VIEWS:
            late_steps.insert(0, step)
            needed.update(step.reads)
        else:
            shared.update(needed.intersection(step.outputs))
    early_steps = [step for step in program.steps if step.outputs[0] not in late]

    def prepare(arguments: list[Any]) -> dict[int, Any]:
        values = program.evaluate(early_steps, dict(enumerate(arguments)))
        return {x: values[x] for x in shared}

    def finish(arguments: list[Any], prepared: dict[int, Any]) -> PyTree:
        return program.result(program.evaluate(late_steps, dict(enumerate(arguments)) | prepared))

    return jax.jit(prepare), jax.jit(finish)
