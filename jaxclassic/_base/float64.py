"""What was made in float64 stays in float64, where JAX would round it once that is disabled."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


def precision_of(leaf: object, *inputs: object) -> contextlib.AbstractContextManager[None]:
    """Enable float64 if `leaf` is in float64, unless a trace of `inputs` has settled the dtype."""
    if getattr(leaf, "dtype", None) != np.float64 or jax.config.read("jax_enable_x64"):
        return contextlib.nullcontext()
    # Inside jit, even a concrete array is traced once it is put on a device.
    probe = (leaf, inputs, jax.device_put(np.int32(0)))
    traced = any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(probe))
    return contextlib.nullcontext() if traced else jax.enable_x64(True)


@contextlib.contextmanager
def unrounded(arrays: object) -> Iterator[None]:
    """Work on concrete `arrays` outside any trace, with 64 bits enabled if they need that."""
    dtypes = {leaf.dtype for leaf in jax.tree.leaves(arrays)}
    rounded = any(jax.dtypes.canonicalize_dtype(dtype) != dtype for dtype in dtypes)
    with jax.core.eval_context(), jax.enable_x64(True) if rounded else contextlib.nullcontext():
        yield


def to_device(arrays: T) -> T:
    """Concrete JAX arrays of the same dtypes, even under a trace or with float64 disabled."""
    with unrounded(arrays):
        return jax.device_put(arrays)


@dataclasses.dataclass(frozen=True)
class _Pickled:
    """A float64 JAX array in a pickle, which JAX itself would read back as float32."""

    values: NDArray[np.float64]


def for_pickle(fields: dict[str, object]) -> dict[str, object]:
    """An object's fields, with its float64 arrays marked. Dataclasses within mark their own."""

    def is_wide(leaf: object) -> bool:
        return isinstance(leaf, jax.Array) and leaf.dtype == np.float64

    return _changed(fields, is_wide, lambda leaf: _Pickled(np.asarray(leaf)))


def from_pickle(fields: dict[str, object]) -> dict[str, object]:
    """The inverse of `for_pickle`."""
    return _changed(fields, lambda x: isinstance(x, _Pickled), lambda x: to_device(x.values))


def _changed(value: Any, chosen: Callable[[object], bool], change: Callable[[Any], object]) -> Any:
    """Unlike `jax.tree.map`, it keeps the order of a dict, and does not enter dataclasses."""
    if type(value) is dict:
        return {key: _changed(item, chosen, change) for key, item in value.items()}
    if type(value) in (list, tuple) or hasattr(type(value), "_make"):
        make = getattr(value, "_make", type(value))
        return make(_changed(item, chosen, change) for item in value)
    return change(value) if chosen(value) else value
