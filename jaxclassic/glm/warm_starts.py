"""Starting a fit from the optimum of a like one, as a search over penalties does.

The objectives are convex, so a start changes only the time that a fit takes.
"""

from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from jaxclassic._base.ambient import Ambient
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import under_trace
from jaxclassic._data.boundary import Data
from jaxclassic._data.origin import Origin
from jaxclassic._linalg.preconditioning import Affine

M = TypeVar("M")


class WarmStart(Ambient):
    """It holds the last model that was fitted while it was in use."""

    def __init__(self, model: Any = None) -> None:
        self.model = model


def offered(n_outputs: int, data: Data, target: Origin | None = None) -> Affine | None:
    """Parameters from these origins. A first fit gets zeros, and so compiles for all."""
    origin = data.origin
    if (held := WarmStart.current()) is None or origin is None or under_trace(origin, target):
        return None
    d, model = len(origin.coarse), held.model
    weights, intercept = np.zeros((n_outputs, d)), np.zeros(n_outputs)
    if model is not None and np.atleast_2d(np.asarray(model.weights).T).shape == weights.shape:
        weights += np.asarray(model.weights).T
        intercept += np.asarray(model.intercept) + weights @ _step(model.origin, origin)
        intercept -= _step(getattr(model, "target_origin", None), target)
    intercept *= data.rows.centred
    return jax.tree.map(lambda part: part.astype(working_dtype()), Affine(weights, intercept))  # type: ignore[arg-type]


def remembered(model: M) -> M:
    if (held := WarmStart.current()) is not None and not under_trace(model):
        held.model = model
    return model


def _step(start: Origin | None, end: Origin | None) -> NDArray[np.floating] | float:
    first, last = (0.0 if own is None else own.on_host().astype(float) for own in (start, end))
    return last - first
