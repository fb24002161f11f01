"""One number against another: costs by iteration, and errors by setting."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxclassic._core.errors import InputError
from jaxclassic.kmeans import Elbow
from jaxclassic.plot.canvas import Axes, axes, literal


def cost_history(fits: Any, *, ax: Axes | None = None) -> Axes:
    """The cost at each iteration, of one fit or of a dict of them by name.

    A cost that rises needs a smaller learning rate, and one that crawls a larger.
    """
    ax = axes(ax)
    for name, fit in (fits if isinstance(fits, Mapping) else {None: fits}).items():
        if getattr(fit, "info", None) is None:
            raise InputError("cost_history draws a fitted model, or a dict of them by name.")
        history = np.asarray(fit.info.history)
        ax.plot(history.T, marker="." * (history.shape[-1] < 30), label=name and literal(name))
    ax.set(xlabel="iteration", ylabel="cost")
    ax.locator_params("x", integer=True)
    if isinstance(fits, Mapping):
        ax.legend()
    return ax


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """The distortion at each k, from `kmeans.elbow`."""
    ax = axes(ax)
    ax.plot(result.ks, result.distortions, "o-")
    if result.suggested is not None:
        ax.axvline(result.suggested, color="grey", linestyle=":")
    ax.set(xlabel="k", ylabel="distortion", title=f"{result.reading.split('. ')[0].rstrip('.')}")
    ax.locator_params("x", integer=True)
    return ax
