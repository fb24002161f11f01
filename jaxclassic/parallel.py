"""Map-reduce: a sum over rows, in blocks on each device and then by `psum` between devices."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._backend import processes
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, static
from jaxclassic._base.status import nan_if
from jaxclassic._data.boundary import with_derivatives
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.shards import Devices, check_devices
from jaxclassic._data.user_input import UserFunction, one_row, read_arrays
from jaxclassic._exec.launcher import Launcher

__all__ = ["map_reduce"]


@processes.collective
def map_reduce(
    f: Callable[..., Any],
    *arrays: ArrayLike,
    sample_weight: ArrayLike | None = None,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Any:
    """Sum `f(*row)` over the rows of some arrays, on one device or several.

    The rows are read a block at a time, and summed in floating point so that no integer wraps
    around.

    Args:
        f: a JAX function that takes one row of each array and returns any pytree.
        *arrays: arrays with the same number of rows.
        sample_weight: how much each row counts. By default they count alike.
        devices: devices that each get a shard of the rows under `jax.pmap`, for any number of rows.
        axis_name: the axis of your own `pmap` or `shard_map`, over which the rows are spread.

    Returns:
        The weighted sum, as a pytree of the structure that `f` returns.

    Raises:
        InputError: if the arrays differ in length, or a weight is negative.
        TracingError: if `devices` is given under a trace.

    Example:
        >>> import jax, numpy as np, jaxclassic as jc
        >>> x, y = np.arange(4.0), np.array([0.0, 2.0, 4.0, 6.0])
        >>> slope_gradient = lambda x, y: jax.grad(lambda w: (w * x - y) ** 2 / 2)(1.0)
        >>> float(jc.parallel.map_reduce(slope_gradient, x, y, devices=jax.devices()))
        -14.0
    """
    data = read_arrays(arrays, sample_weight, devices=devices, axis_name=axis_name)
    term = UserFunction.of(f, *one_row(data))
    check_devices(data.devices, None, term.captured)
    rows = with_derivatives(data, term.captured).rows
    return Launcher(rows, data.devices).run(_sum_terms, _Job(term))


@pytree
class _Job:
    term: UserFunction = static()


def _sum_terms(rows: Rows, job: _Job) -> Any:
    def of_block(block: Block) -> Any:
        def weighted_sum(terms: Array) -> Array:
            return jnp.tensordot(
                block.weight, terms.astype(jnp.result_type(terms, working_dtype())), 1
            )

        return jax.tree.map(weighted_sum, jax.vmap(job.term)(*block.X))

    width = sum(leaf.size for leaf in jax.tree.leaves(job.term.result))
    return nan_if(rows.sum(of_block, width=width), rows.across_devices(rows.fault) > 0)
