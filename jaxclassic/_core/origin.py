"""The point that data is measured from, so that a large offset costs no digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float
from numpy.typing import NDArray

from jaxclassic._core import processes
from jaxclassic._core.errors import InputError
from jaxclassic._core.precision import working_dtype
from jaxclassic._core.pytree import is_traced, pytree, stored_as
from jaxclassic._core.tables import Table

# The origin is each column's median over this many evenly spaced rows. Unlike a mean it costs
# no pass, ignores outliers, keeps integers whole and makes a constant column exactly 0.
_SAMPLE = 15


@stored_as("Origin")
@pytree
class Origin:
    """A point as the sum of two floats: one float32 is 128 s away from a timestamp."""

    coarse: Float[Array, " d"]
    fine: Float[Array, " d"]

    @staticmethod
    def near(point: NDArray[Any]) -> "Origin":
        """Round a host point to the working dtype."""
        with np.errstate(over="ignore"):
            coarse = point.astype(working_dtype())
        coarse[~np.isfinite(coarse)] = 0  # left for the check of the rows to name
        with np.errstate(over="ignore"):
            fine = (point - coarse).astype(working_dtype())
        return Origin(coarse, np.where(np.isfinite(fine), fine, 0))  # type: ignore[arg-type]

    def on_host(self) -> NDArray[Any]:
        """The point, in the narrowest dtype that holds it."""
        coarse, fine = np.asarray(self.coarse), np.asarray(self.fine)
        return coarse.astype(np.float64) + fine if fine.any() else coarse

    def subtract_from(self, X: Array) -> Array:
        """Traced rows, measured from here."""
        coarse, fine = lax.stop_gradient((self.coarse, self.fine))
        if jnp.issubdtype(X.dtype, jnp.integer) and X.dtype.itemsize >= 4:
            # A cast would round off the low bits, so they travel apart.
            low = X & 255
            high = (X - low).astype(coarse.dtype)
            return (high - coarse[None]) + (low.astype(coarse.dtype) - fine[None])
        return (X.astype(coarse.dtype) - coarse[None]) - fine[None]

    def measure(self, points: Any) -> Array:
        """A few points from here. Concrete ones are subtracted before they are rounded."""
        if is_traced(points):
            return self.subtract_from(points)
        if is_traced(self):
            nearby = origin_of_points(points)
            return nearby.measure(points) + nearby.minus(self)[None]
        return jax.device_put((points - self.on_host()[None]).astype(working_dtype()))

    def add_to(self, points: Float[Array, "... n d"]) -> Float[Array, "... n d"]:
        """Points in the user's coordinates."""
        coarse, fine = lax.stop_gradient((self.coarse, self.fine))
        return (points + fine[..., None, :]) + coarse[..., None, :]

    def minus(self, other: "Origin | None") -> Float[Array, " d"]:
        """The step from `other`, or from zero, to here."""
        if other is None:
            return lax.stop_gradient(self.coarse + self.fine)
        return lax.stop_gradient((self.coarse - other.coarse) + (self.fine - other.fine))


def bias_from_zero(level: Array, weights: Array, origin: Origin | None) -> Array:
    """A linear function's value at x = 0, from its `level` at the origin. Batches are welcome."""
    if origin is None:
        return level
    point = origin.minus(None)
    if weights.ndim == point.ndim:
        return level - (point * weights).sum(-1)
    return level - (point[..., None] * weights).sum(-2)


def origin_of_points(points: Any) -> Origin:
    """An origin among a model's given points."""
    if is_traced(points):
        return traced_origin(points, None)
    return Origin.near(np.median(points, axis=0))


def host_origin(
    table: Table, weight: NDArray[Any] | None, only_far: bool = False, devices: Any = None
) -> Origin:
    """The origin for concrete rows, from those with a positive weight.

    With `only_far`, a column that lies near zero is not shifted, so a small bias keeps its digits.
    """
    live = None if weight is None else np.flatnonzero(weight)
    n_live = table.shape[0] if live is None else len(live)
    before, total = processes.count_before(devices, n_live)
    if not total:
        raise InputError("There are no rows with a positive weight.")
    picks = _ranks(np, total) - before
    picks = picks[(picks >= 0) & (picks < n_live)]
    sample = table.take(picks if live is None else live[picks]).astype(np.float64)
    if processes.are_several(devices):
        sample = np.array(
            [row for own in processes.gather(devices, sample.tolist()) for row in own]
        )
    low, median, high = np.sort(sample, axis=0)[[0, _SAMPLE // 2, -1]]
    with np.errstate(invalid="ignore", over="ignore"):
        return Origin.near(np.where(only_far & (np.abs(median) < high - low), 0, median))


def traced_origin(X: Array, live: Bool[Array, " m"] | None) -> Origin:
    """The same for traced rows."""
    X = lax.stop_gradient(X)
    if live is None:
        sample = X[_ranks(np, len(X))]
    else:
        seen = jnp.cumsum(_shared_by_lanes(live, X))
        sample = X[jnp.searchsorted(seen, _ranks(jnp, seen[-1]) + 1, method="compare_all")]
    sample = sample.astype(working_dtype())
    at_most = (sample[:, None] >= sample[None]).sum(1)  # a sort is slow under vmap
    median = jnp.where(at_most > _SAMPLE // 2, sample, jnp.inf).min(0)
    median = jnp.where(jnp.isfinite(median), median, 0)
    return Origin(median, jnp.zeros_like(median))


def _ranks(xp: Any, n_rows: Any) -> Any:
    whole, part = n_rows // _SAMPLE, n_rows % _SAMPLE
    steps = xp.arange(_SAMPLE)
    return steps * whole + whole // 2 + steps * part // _SAMPLE


@jax.custom_batching.custom_vmap
def _shared_by_lanes(live: Array, X: Array) -> Array:
    """`live`, merged over `vmap` lanes that share X, so that folds share one shifted copy."""
    return live


@_shared_by_lanes.def_vmap
def _(size: int, batched: list[bool], live: Array, X: Array) -> tuple[Array, bool]:
    if batched[1] or not batched[0]:
        return live, batched[0]
    return _shared_by_lanes(live.any(0), X), False
