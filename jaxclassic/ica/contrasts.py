"""The contrasts G, by which a source's distance from a Gaussian is measured."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Contrast = Literal["smooth_abs", "logcosh", "exp", "cube"]

CONTRASTS: dict[str, Callable[[Array], Array]] = {
    # As robust to outliers as log cosh, whose shape it has, with cheaper derivatives.
    "smooth_abs": lambda s: jnp.sqrt(1 + s * s),
    "logcosh": lambda s: jnp.logaddexp(s, -s),
    "exp": lambda s: -jnp.exp(-s * s / 2),
    "cube": lambda s: s**4 / 4,
}


def gaussian_expectation(contrast: str) -> Array:
    """E G(s) for a standard Gaussian s."""
    return _gaussian_mean(CONTRASTS[contrast])


def noise_variance(contrast: str) -> Array:
    """The variance of G(s) for a Gaussian s, less the part that whitening takes out."""

    def centred(s: Array) -> Array:
        return CONTRASTS[contrast](s) - gaussian_expectation(contrast)

    taken_out = _gaussian_mean(lambda s: centred(s) * (s**2 - 1)) ** 2 / 2
    return _gaussian_mean(lambda s: centred(s) ** 2) - taken_out


def _gaussian_mean(f: Callable[[Array], Array]) -> Array:
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    return (f(jnp.asarray(points, float)) * (weights / weights.sum())).sum()
