"""Arrays written so that an optimiser cannot change them, though they are float leaves.

Weight decay shrinks every leaf, even one with a gradient of 0. But it treats alike the entries of
one size, whatever their signs. So a constant gains a last axis, which holds

1. the value itself, through which derivatives pass;
2. a reference, which starts at `_REFERENCE`;
3. if it must stay exact, a copy of the reference for each of its bits, negated for a 1.

It is read from the signs or, without them, by undoing what happened to the reference. Where the
entries were not treated alike (a gradient, the mean of two models), it is read from the first.
"""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclassic._base.float64 import to_device, unrounded
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced

_Recoding = Callable[[list[object], tuple[bool, ...]], list[object]]

# Far above a learning rate, since a penalty in the loss moves it by that much at each step of Adam.
_REFERENCE = 256.0
_BITS = np.arange(32, dtype=np.uint32)
_FLOAT64_WORDS = 3  # a float64 is the sum of three float32s, so it survives being cast to them


def encode(values: list[object], exact: tuple[bool, ...]) -> list[object]:
    """Each value as a leaf. Whatever is not an array of floats, such as a mask, is left alone."""
    return _on_chosen(_encode_all, values, exact, [_is_float(value) for value in values])


def decode(leaves: list[Any], exact: tuple[bool, ...]) -> list[object]:
    """The values again. Leaves that `encode` cannot have made, such as norms, are left alone."""
    widths = {False: [(2,)], True: [(2 + 32,), (2 + 32 * _FLOAT64_WORDS,)]}
    chosen = [
        _is_float(leaf) and leaf.shape[-1:] in widths[kind]
        for leaf, kind in zip(leaves, exact, strict=True)
    ]
    values = _on_chosen(_decode_all, leaves, exact, chosen)
    return [
        jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x
        for x in values
    ]


def _encode(xp: ModuleType, value: AnyArray, exact: bool) -> AnyArray:
    value = value[..., None]
    parts = [value, xp.full_like(value, _REFERENCE)]
    if exact:
        words, rest = [], _without_derivative(xp, value)
        for _ in range(_FLOAT64_WORDS if value.dtype == np.float64 else 1):
            word = rest.astype(np.float32)
            # XLA may skip the rounding of a cast that is cast back.
            words.append(word if xp is np else lax.optimization_barrier(word))
            rest = xp.where(xp.isfinite(rest), rest - words[-1].astype(rest.dtype), 0)
        reference = parts[1] = parts[1] * (rest == 0)  # 0 beyond the range of float32
        indices = np.broadcast_to(_BITS, (*[1] * (value.ndim - 1), 32))
        parts += [xp.where(w.view(np.uint32) >> indices & 1, -reference, reference) for w in words]
    return xp.concatenate(parts, -1)


def _decode(xp: ModuleType, leaf: Any, exact: bool) -> AnyArray:
    plain, fixed = leaf[..., 0], _without_derivative(xp, leaf)
    reference, signs = fixed[..., 1:2], fixed[..., 2:]
    usable = xp.isfinite(reference[..., 0]) & (reference[..., 0] != 0)
    if not exact:
        return plain * (_REFERENCE / xp.where(usable, reference[..., 0], _REFERENCE))
    bits = (signs != reference).reshape(*plain.shape, signs.shape[-1] // 32, 32).astype(np.uint32)
    indices = np.broadcast_to(_BITS, (*[1] * leaf.ndim, 32))
    words = (bits << indices).sum(-1, dtype=np.uint32).view(np.float32).astype(leaf.dtype)
    derivative = xp.where(xp.isfinite(plain), plain - fixed[..., 0], 0)
    alike = (abs(signs) == abs(reference)).all(-1)
    return xp.where(usable & alike, words.sum(-1) + derivative, plain)


def _without_derivative(xp: ModuleType, values: Any) -> Any:
    return values if xp is np else lax.stop_gradient(values)


def _is_float(leaf: object) -> bool:
    arrays = jax.Array, np.ndarray, np.generic
    return isinstance(leaf, arrays) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _on_chosen(
    f: _Recoding, leaves: list[object], exact: tuple[bool, ...], chosen: list[bool]
) -> list[object]:
    given = list(itertools.compress(leaves, chosen))
    made = iter(f(given, tuple(itertools.compress(exact, chosen))) if given else ())
    return [next(made) if wanted else leaf for leaf, wanted in zip(leaves, chosen, strict=True)]


def _encode_all(values: list[object], exact: tuple[bool, ...]) -> list[object]:
    if is_traced(values):
        return _in_one_program(_encode, values, exact)
    if not any(isinstance(value, jax.Array) for value in values):
        return _on_host(_encode, values, exact)
    with unrounded(values):
        return _in_one_program(_encode, values, exact)


def _decode_all(leaves: list[object], exact: tuple[bool, ...]) -> list[object]:
    """With NumPy if the host can see the leaves, so that reading an attribute compiles nothing."""
    if any(map(_is_hidden, leaves)):
        return _in_one_program(_decode, leaves, exact)
    values = _on_host(_decode, leaves, exact)
    return to_device(values) if any(isinstance(leaf, jax.Array) for leaf in leaves) else values


def _on_host(
    f: Callable[..., AnyArray], leaves: list[Any], exact: tuple[bool, ...]
) -> list[object]:
    with np.errstate(all="ignore"):
        pairs = zip(leaves, exact, strict=True)
        return [np.asarray(f(np, np.asarray(leaf), kind), leaf.dtype) for leaf, kind in pairs]


def _is_hidden(leaf: object) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return True
    return isinstance(leaf, jax.Array) and not (
        leaf.is_fully_addressable or leaf.is_fully_replicated
    )


@functools.partial(jax.jit, static_argnums=(0, 2))
def _in_one_program(
    f: Callable[..., AnyArray], leaves: list[Any], exact: tuple[bool, ...]
) -> list[object]:
    return [f(jnp, leaf, kind) for leaf, kind in zip(leaves, exact, strict=True)]
