"""The contrasts G, by which a source's distance from a Gaussian is measured."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Contrast = Literal["smooth_abs", "logcosh", "exp", "cube"]

CONTRASTS: dict[str, Callable[[Array], Array]] = {
    # As robust to outliers as log cosh, whose shape it has, with cheaper derivatives.
    "smooth_abs": lambda s: jnp.sqrt(1 + s * s),
    "logcosh": lambda s: jnp.logaddexp(s, -s),
    "exp": lambda s: -jnp.exp(-s * s / 2),
    "cube": lambda s: s**4 / 4,
}


def asymmetry(s: Array) -> Array:
    """The odd term of the negentropy (Hyvärinen 1998), which is bounded against outliers.

    The contrasts are even, so a skewed source can have a Gaussian's mean of one.
    """
    return s * lax.rsqrt(1 + s * s)


def distances(contrast: str, means: Float[Array, "2 k"]) -> Float[Array, "2 k"]:
    """How far the means of the contrast and of `asymmetry` are from a Gaussian's.

    The second is scaled so that chance moves both alike.
    """
    even, odd = means
    return jnp.stack([even - _gaussian_mean(CONTRASTS[contrast]), odd * odd_scale(contrast)])


def odd_scale(contrast: str) -> Array:
    return jnp.sqrt(noise_variance(CONTRASTS[contrast]) / noise_variance(asymmetry))


def noise_variance(G: Callable[[Array], Array]) -> Array:
    """The variance of G(s) for a Gaussian s, less the parts that whitening takes out."""
    mean, linear = _gaussian_mean(G), _gaussian_mean(lambda s: G(s) * s)
    quadratic = _gaussian_mean(lambda s: G(s) * (s**2 - 1))
    return _gaussian_mean(lambda s: (G(s) - mean) ** 2) - linear**2 - quadratic**2 / 2


def _gaussian_mean(f: Callable[[Array], Array]) -> Array:
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    return (f(jnp.asarray(points, float)) * (weights / weights.sum())).sum()
