"""The host boundary for a function that the user wrote, and for the arrays that it reads."""

import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, HostWeights
from jaxclassic._base.pytree import checksum, is_traced
from jaxclassic._base.status import Status, flag
from jaxclassic._data.boundary import Data, assemble
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.host_copy import aligned_zeros, not_finite
from jaxclassic._data.padding import pad_rows, traced_size
from jaxclassic._data.shards import Devices, check_devices, shard_of
from jaxclassic._data.tables import as_array, as_numbers
from jaxclassic._data.weights import read_weights


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """A function as a static argument, equal to another only if it still computes the same.

    `jit` knows a function by identity alone, and would miss a global that has since changed.
    """

    function: Callable[..., Any] = dataclasses.field(compare=False)
    identity: tuple[int, ...] = dataclasses.field(repr=False)  # it differs between processes
    fingerprint: Hashable
    result: Any = dataclasses.field(compare=False)  # the shapes that it returns
    captured: object = dataclasses.field(compare=False, default=None)  # tracers that it closes over

    @staticmethod
    def of(function: Callable[..., Any], *example: object) -> "UserFunction":
        """Trace `function` on arguments like `example`."""
        program, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        if is_traced(program.consts):
            return UserFunction(function, (), object(), result, program.consts)
        return UserFunction(
            function, _identity(function), checksum(program.consts, program), result
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)  # a callable object need not be hashable

    def __call__(self, *args: object) -> Any:
        return self.function(*args)


def _identity(function: Callable[..., object]) -> tuple[int, ...]:
    """A method, or a lambda that closes over nothing, is the same each time that it is made."""
    if isinstance(function, types.MethodType):
        return id(function.__func__), id(function.__self__)
    if not isinstance(function, types.FunctionType) or function.__closure__:
        return (id(function),)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return tuple(map(id, (function.__code__, function.__globals__, *defaults)))


def read_arrays(
    arrays: object,
    sample_weight: object = None,
    *,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Data:
    """Any pytree of arrays with a row axis, unshifted: only the user knows what may be."""
    placement = check_devices(devices, axis_name, arrays, sample_weight)
    named, structure = jax.tree.flatten_with_path(arrays, is_leaf=lambda x: isinstance(x, list))
    leaves = {f"data{jax.tree_util.keystr(path)}": leaf for path, leaf in named}
    first = next((name for name, leaf in leaves.items() if index_of(leaf) is not None), "")
    index = index_of(leaves.get(first))
    sample_weight = align_rows(sample_weight, index, "sample_weight", first)
    leaves = {name: align_rows(leaf, index, name, first) for name, leaf in leaves.items()}
    leaves = {name: _as_jax_numbers(leaf, name) for name, leaf in leaves.items()}
    lengths = {leaf.shape[:1] for leaf in leaves.values()}
    if len(lengths) != 1 or lengths == {()}:
        shapes = {name: leaf.shape for name, leaf in leaves.items()}
        raise InputError(f"The arrays must all have the same number of rows; they have {shapes}.")
    ((n_rows,),) = lengths
    weight = read_weights(sample_weight, n_rows)
    shard = shard_of(
        n_rows, [f"{leaf.dtype}{leaf.shape[1:]}" for leaf in leaves.values()], placement
    )
    size = traced_size(n_rows) if is_traced(leaves) else shard.size
    fault: Any = np.int32(0)
    for name, leaf in leaves.items():
        if is_traced(leaf, weight):
            leaves[name], non_finite = _pad_traced(jnp.asarray(leaf), weight, size)
            fault = flag(non_finite, Status.NOT_FINITE, fault)
        else:
            leaves[name] = _pad_concrete(leaf, weight, size, name)
    padded = jax.tree.unflatten(structure, leaves.values())
    return assemble(padded, n_rows, weight, fault, axis_name, shard, devices=placement)


def one_row(data: Data) -> Any:
    """A row of `data`, to trace a function on."""
    return jax.tree.map(lambda leaf: leaf[0], data.rows.X)


def _as_jax_numbers(values: object, name: str) -> AnyArray:
    if is_traced(values) or (hardware.is_on_accelerator(values) and not jnp.iscomplexobj(values)):
        return jnp.asarray(values)
    array = as_numbers(as_array(values, name), name)
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow.kind in "iu" and narrow != array.dtype and (array.astype(narrow) != array).any():
        raise InputError(
            f"{name} holds integers beyond the range of {narrow}, which JAX would wrap around. "
            f"Subtract an offset first, or enable float64."
        )
    return array


# A real row stands in for padding and for rows of weight 0: the user's function may not be
# finite at zeros, and 0 times NaN is NaN.


@compiled("size")
def _pad_traced(
    values: jax.Array, weight: AnyArray | None, size: int
) -> tuple[jax.Array, jax.Array]:
    n_rows = len(values)
    live = jnp.ones(n_rows, bool) if weight is None else jnp.asarray(weight) > 0
    finite = jnp.isfinite(values).reshape(n_rows, -1).all(1)
    source = jnp.where(pad_rows(live, size), jnp.arange(size), jnp.argmax(live))
    return values[source], jnp.any(live & ~finite)


def _pad_concrete(values: AnyArray, weight: HostWeights, size: int, name: str) -> AnyArray:
    if isinstance(values, jax.Array):
        padded, non_finite = _pad_traced(values, weight, size)
        if not non_finite:  # otherwise the host names the cell
            return padded
    return _pad_on_host(as_numbers(np.asarray(values), name), weight, size, name)


def _pad_on_host(values: NDArray[Any], weight: HostWeights, size: int, name: str) -> NDArray[Any]:
    padded = aligned_zeros((size, *values.shape[1:]), jax.dtypes.canonicalize_dtype(values.dtype))
    with np.errstate(over="ignore"):
        padded[: len(values)] = values
    unused = np.ones(size, bool)
    unused[: len(values)] = False if weight is None else weight == 0
    padded[unused] = padded[np.argmin(unused)]
    if not np.isfinite(padded).all():
        bad = np.argwhere(~np.isfinite(padded))
        row, *rest = bad[~unused[bad[:, 0]]][0].tolist()
        where = ", column ".join(map(str, [f"row {row}", *rest[:1]]))
        raise InputError(not_finite(name, values[(row, *rest)], where))
    return padded
