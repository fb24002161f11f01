"""How a program runs under `vmap`: the whole batch in step if that fits, or else in groups."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, jaxprs_in_params

from jaxclassic._backend import hardware
from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Rows

T = TypeVar("T")
Arrays = Sequence[jax.Array]
Flat = Callable[..., Arrays]

# A program holds a few arrays of its largest size at once, beside its input and its output.
_MEMORY_PER_LARGEST_ARRAY = 16
_CACHED_BYTES = 2**20
_LEAST_GROUP = 16  # fewer share too little of a pass over rows that they have in common


def within_memory(rows: Rows, f: Callable[[], T]) -> T:
    """`f()`, a program on `rows`. Under `vmap`, as many run together as the device has room for."""
    return _with_rule(f, hardware.memory_bytes()) if rows.traced and rows.axis is None else f()


def one_by_one(f: Callable[[], T]) -> T:
    """`f()`. Under `vmap`, the batch's elements run in turn, so that none waits for another."""
    return _with_rule(f, None)


def rarely(rows: Rows, needed: jax.Array, fix: Callable[[T], T], value: T) -> T:
    """`repair`, for which on a CPU only the fits of a batch that need it pay."""
    if not hardware.tuning().batch_in_turn or rows.axis is not None:
        return repair(needed, fix, value)

    def in_turn(value: T) -> T:
        return one_by_one(lambda: lax.cond(needed, fix, lambda same: same, value))

    return repair(needed, in_turn, value)


def with_lazy_derivatives(f: Callable[..., T], value: T, *args: object) -> T:
    """`value`, which is `f(value, *args)`. `f` is traced only if a derivative is asked for."""
    leaves, structure = jax.tree.flatten((value, *args))
    own, count = jax.tree.structure(value), len(jax.tree.leaves(value))

    def flat(*leaves: jax.Array) -> Arrays:
        return jax.tree.leaves(f(*jax.tree.unflatten(structure, leaves)))

    tied = _differentiable(lambda *leaves: list(leaves[:count]), flat)
    return jax.tree.unflatten(own, tied(*leaves))


def _with_rule(f: Callable[[], T], memory: float | None) -> T:
    # A batching rule sees only arguments, so all that `f` closes over becomes one.
    program, shapes = jax.make_jaxpr(f, return_shape=True)()

    def flat(*inputs: jax.Array) -> Arrays:
        return jax.core.eval_jaxpr(program.jaxpr, inputs)

    results = _differentiable(_grouped(flat, memory), flat)(*program.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _grouped(f: Flat, memory: float | None) -> Flat:
    grouped = jax.custom_batching.custom_vmap(f)

    @grouped.def_vmap
    def _(size: int, batched: list[bool], *inputs: jax.Array) -> tuple[Arrays, list[bool]]:
        def in_turn(group: int | None) -> Flat:
            return lambda *inputs: lax.map(*_partial(f, batched, inputs), batch_size=group)

        # An outer vmap multiplies the batch, so the result has this rule too.
        if memory is None:
            results = _grouped(in_turn(None), None)(*inputs)
            return results, [True] * len(results)
        whole, varies = _in_step(f, batched, inputs)
        kept = sum(map(_bytes, _chosen(varies, whole.out_avals)))
        remedy = "Use a smaller batch, or jax.lax.map over a function that keeps less of each."
        hardware.require_memory(kept, f"A batch of {size:,} results", remedy, memory)
        group = _group_size(size, _largest(whole.jaxpr, size), memory)
        run = jaxpr_as_fun(whole) if group == size else in_turn(group if group > 1 else None)
        pairs = zip(_grouped(run, memory)(*inputs), varies, strict=True)
        return [result if own else result[0] for result, own in pairs], varies

    return grouped


def _group_size(size: int, largest: int, memory: float) -> int:
    """How many of a batch run in step. A CPU keeps a large batch of small programs in its cache."""
    group = size
    if (crowding := _MEMORY_PER_LARGEST_ARRAY * largest / memory) > 1:
        group = hardware.group_size(size, 1, max(1, int(size / crowding)))
    if not hardware.tuning().batch_in_turn or largest < 4 * _CACHED_BYTES:
        return group
    cached = hardware.group_size(size, largest // size, _CACHED_BYTES)
    return min(group, cached) if cached >= _LEAST_GROUP else group


def _in_step(f: Flat, batched: list[bool], inputs: Arrays) -> tuple[ClosedJaxpr, list[bool]]:
    """The program of a plain `vmap` of `f`, and which of its results differ across the batch."""
    seen: list[list[bool]] = []
    probe = jax.custom_batching.custom_vmap(lambda results: results)

    @probe.def_vmap
    def _(size: int, varies: list[list[bool]], results: Arrays) -> tuple[Arrays, list[bool]]:
        seen.append(varies[0])
        return results, varies[0]

    def run(*inputs: jax.Array) -> Arrays:
        of_element, elements = _partial(f, batched, inputs)
        return jax.vmap(lambda element: probe(list(of_element(element))))(elements)

    program = jax.make_jaxpr(run)(*inputs)
    return program, list(seen[0]) if seen else [False] * len(program.out_avals)


def _differentiable(grouped: Flat, plain: Flat) -> Flat:
    """`grouped`, with the derivatives of `plain`, since a batching rule has no reverse mode."""
    tied = jax.custom_jvp(grouped)

    def jvp(inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        moves = [not isinstance(tangent, SymbolicZero) for tangent in tangents]
        of_moving, moving = _partial(plain, moves, inputs)
        return jax.jvp(of_moving, (moving,), (_chosen(moves, tangents),))

    tied.defjvp(jvp, symbolic_zeros=True)
    return tied


def _partial(f: Flat, flags: list[bool], inputs: Arrays) -> tuple[Flat, list[jax.Array]]:
    """`f` as a function of a list of the flagged inputs alone, and that list."""

    def partial(own: Arrays) -> Arrays:
        remaining = iter(own)
        return f(*(next(remaining) if flag else x for x, flag in zip(inputs, flags, strict=True)))

    return partial, _chosen(flags, inputs)


def _chosen(flags: list[bool], values: Arrays) -> list[jax.Array]:
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def _largest(program: Jaxpr, size: int) -> int:
    """The bytes of the largest array in `program` that has an axis as long as the batch."""
    largest = 0
    for equation in program.eqns:
        own = [_bytes(x.aval) for x in equation.outvars if size in getattr(x.aval, "shape", ())]
        inner = [_largest(part, size) for part in jaxprs_in_params(equation.params)]
        largest = max([largest, *own, *inner])
    return largest


def _bytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize
