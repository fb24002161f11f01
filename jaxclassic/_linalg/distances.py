"""Squared distances by one matrix product, redone by differences where that cancels."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxclassic._base.precision import epsilon, full_precision
from jaxclassic._base.pytree import repair
from jaxclassic._data.sparse import Sparse, squared_lengths
from jaxclassic._linalg.derivatives import with_derivatives_of
from jaxclassic._linalg.maxima import top_k

T = TypeVar("T")
Points = TypeVar("Points", Array, Sparse)

# Up to here differences are as quick as the product.
FEW_FEATURES = 4
# |a|² - 2a·b + |b|² is off by at most about this many roundings of |a|² + |b|².
EXPANSION_ROUNDINGS = 4


def squared_distances(
    A: Float[Array, "n d"] | Sparse,
    B: Float[Array, "k d"],
    floor: Array | float = 0.0,
    spared: int = 0,
) -> Float[Array, "n k"]:
    """|a - b|² for each pair, with an error under about 1e-4 of that distance plus `floor`.

    Sparse rows are redone all together, unless no more than `spared` of them need it.
    """
    if isinstance(A, Sparse):
        rough = _expansion(A, B)
        fixed = lax.stop_gradient(rough)
        needed = _is_doubtful(A, fixed, floor).sum() > spared
        exact = repair(needed, lambda _: A.squared_differences(B), jnp.maximum(fixed, 0))
        return with_derivatives_of(exact, rough)
    if A.shape[1] <= FEW_FEATURES:
        return sum(jnp.square(A[:, None, j] - B[None, :, j]) for j in range(A.shape[1]))  # type: ignore[return-value]
    return _checked_expansion(A, B, jnp.asarray(floor, A.dtype))


def by_differences(A: Float[Array, "n d"], B: Float[Array, "k d"]) -> Float[Array, "n k"]:
    """The slow and exact way, for a few rows of A."""
    return lax.map(lambda a: jnp.square(a[None] - B).sum(1), A, batch_size=max(1, 2**20 // B.size))


def root(squared: Array) -> Array:
    """The square root, with a gradient of 0 and not NaN at 0."""
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def unit_rows(X: Points) -> Points:
    """Each row at length 1. A row of zeros stays so."""
    if isinstance(X, Sparse):
        lengths = X.squared_lengths()
        return X.with_values(X.values * X.of_row(lax.rsqrt(jnp.where(lengths > 0, lengths, 1))))
    peak = lax.stop_gradient(jnp.abs(X).max(1, keepdims=True))
    scaled = X / jnp.where(peak == 0, 1, peak)
    return scaled * lax.rsqrt(jnp.where(peak == 0, 1, jnp.square(scaled).sum(1, keepdims=True)))


def redo_rows(
    doubtful: Bool[Array, " n"],
    exact: Callable[[Array], T],
    X: Array,
    values: T,
    batch: int | None = None,
) -> T:
    """`values`, with `exact(X[rows])` for the doubtful rows. It costs nothing if there are none."""
    batch = min(len(X), batch or max(8, len(X) // 64))

    def body(carry: tuple[Array, T]) -> tuple[Array, T]:
        waiting, values = carry
        rows = top_k(waiting, batch)[1]
        values = jax.tree.map(lambda old, new: old.at[rows].set(new), values, exact(X[rows]))
        return waiting.at[rows].set(0), values

    return lax.while_loop(
        lambda carry: carry[0].max() > 0, body, (doubtful.astype(jnp.float32), values)
    )[1]


@full_precision
def _expansion(A: Array | Sparse, B: Array) -> Array:
    return squared_lengths(A)[:, None] + jnp.square(B).sum(1)[None] - 2 * (A @ B.T)


def _is_doubtful(A: Array | Sparse, squared: Array, floor: Array | float) -> Bool[Array, " n"]:
    # Only a b that is close to a can cancel, and then |b|² is close to |a|².
    error = 2 * EXPANSION_ROUNDINGS * epsilon() * squared_lengths(A)
    return error > epsilon() ** 0.5 * (squared.min(1) + floor)


@jax.custom_jvp
def _checked_expansion(A: Array, B: Array, floor: Array) -> Array:
    squared = _expansion(A, B)
    doubtful = _is_doubtful(A, squared, floor)
    return jnp.maximum(redo_rows(doubtful, lambda rows: by_differences(rows, B), A, squared), 0)


@_checked_expansion.defjvp
def _(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    return _checked_expansion(*primals), jax.jvp(_expansion, primals[:2], tangents[:2])[1]
