"""From a fit's penalties and rows to its solver."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import is_traced
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.tables import count_axes
from jaxclassic.glm import subsampled
from jaxclassic.glm.proximal import MAX_STEPS, ProximalNewton
from jaxclassic.optimize.choosing import NO_BATCHING, choose_method, read_tol
from jaxclassic.optimize.solvers import Method, Newton

# Up to here a Hessian costs about as much as the extra passes of L-BFGS.
_MAX_NEWTON_PARAMETERS = 48
_MAX_ROBUST_HESSIAN = 1024  # features


class Penalties(NamedTuple):
    """One of each, or lists of one length."""

    l1: Array | None  # None if it is known to be 0
    l2: Array


def read_penalties(l1: settings.Scalar, l2: settings.Scalar) -> Penalties:
    return _unless_zero(settings.number("l1", l1), settings.number("l2", l2))


def read_path(l1: ArrayLike, l2: ArrayLike) -> Penalties:
    penalties = [
        (settings.numbers if count_axes(values, name) else settings.number)(name, values)
        for name, values in {"l1": l1, "l2": l2}.items()
    ]
    lengths = {len(each) for each in penalties if each.ndim}
    if len(lengths) != 1:
        raise InputError(
            "A path needs a list of numbers as l1 or as l2, or two lists of one length."
        )
    shape = tuple(lengths)
    return _unless_zero(*((jnp if is_traced(x) else np).broadcast_to(x, shape) for x in penalties))


def _unless_zero(l1: Any, l2: Any) -> Penalties:
    return Penalties(l1 if is_traced(l1) or l1.any() else None, l2)


def needs_proximal(data: Data, penalties: Penalties) -> bool:
    return penalties.l1 is not None or isinstance(data.rows.X, Sparse)


def choose_exact_method(
    data: Data,
    n_outputs: int,
    penalties: Penalties,
    max_iter: int | None,
    tol: settings.Scalar | None,
    robust: bool = False,
    samples: bool = True,
) -> tuple[Method | ProximalNewton, int]:
    """The solver that suits these rows and penalties, and the most iterations of its loop."""
    d, path = data.rows.n_features, penalties.l2.ndim
    if robust or path or needs_proximal(data, penalties):
        steps = settings.count("max_iter", MAX_STEPS if max_iter is None else max_iter)
        whitened = (
            robust and d <= _MAX_ROBUST_HESSIAN and not (path or needs_proximal(data, penalties))
        )
        return ProximalNewton(read_tol(tol), steps, whitened), steps * penalties.l2.size
    n_params = n_outputs * (d + 1)
    solver = "newton" if n_params <= _MAX_NEWTON_PARAMETERS else "lbfgs"
    method, max_iter = choose_method(solver, data, n_params, max_iter, tol, None, NO_BATCHING)
    if samples and isinstance(method, Newton):
        method = subsampled.if_tall(method, data.total_rows, n_params)
    return method, max_iter


def require_exact_solver(solver: str, penalties: Penalties, scale: bool) -> None:
    if penalties.l1 is not None and (solver in ("gd", "sgd") or not scale):
        raise InputError("Descent gives no exact zeros. With l1, leave out solver and scale.")
