"""A regression on one feature: its curve, and its cost over the bias and the weight."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import Columns, read_table
from jaxclassic._data.targets import read_numbers
from jaxclassic._exec.model import Regressor
from jaxclassic.features.chaining import Chain
from jaxclassic.linear.model import Linear
from jaxclassic.plot.canvas import Axes, axes, colour, escaped, finite_rows, require


def fitted_curve(
    model: Regressor | Chain, X: Features, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draw the rows, and a regression's predictions across and a little beyond them.

    Args:
        model: a fitted regression, or a chain that ends in one.
        X: rows of one feature.
        y: their targets.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model has no `predict`, or there is more than one feature or target.

    Example:
        >>> import jaxclassic as jc
            >>> X, _ = jc.datasets.load_iris()
            >>> model = jc.linear.fit(X[:, 2:3], X[:, 3])
            >>> ax = jc.plot.fitted_curve(model, X[:, 2:3], X[:, 3])
    """
    require(model, "a fitted regression", "predict", "columns")
    (x, y), ax = _one_feature(X, y, model.columns), axes(ax)
    margin = 0.05 * np.ptp(x)
    across = np.linspace(x.min() - margin, x.max() + margin, 256)
    ax.scatter(x, y, s=14)
    ax.plot(across, model.predict(across[:, None]), color=colour(1))
    low, high = ax.get_ylim()  # a wild polynomial must not squash the rows
    ax.set_ylim(max(low, y.min() - np.ptp(y) - 1e-9), min(high, y.max() + np.ptp(y) + 1e-9))
    ax.set(xlabel=escaped((model.columns or "x")[0]), ylabel="y")
    return ax


def cost_contours(model: Linear, X: Features, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the contours of the squared error over the bias and the weight.

    A cross marks the fit. If it had `record=True`, the path of its descent is drawn too.

    Args:
        model: a linear regression on one feature.
        X: rows of one feature.
        y: their targets.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is of another kind, or there is more than one feature or target.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> model = jc.linear.fit(X[:, 2:3], X[:, 3])
        >>> ax = jc.plot.cost_contours(model, X[:, 2:3], X[:, 3])
    """
    ax, (grid, costs, path) = axes(ax), _cost_grid(model, X, y)
    ax.contour(
        *grid, costs, costs.min() + np.ptp(costs) * np.geomspace(1e-3, 1, 12), linewidths=0.8
    )
    ax.plot(*path[:2], ".-", color=colour(3), markersize=3, linewidth=1)
    ax.plot(*path[:2, -1], "x", color="black")
    ax.set(xlabel="bias", ylabel="weight")
    return ax


def cost_surface(model: Linear, X: Features, y: ArrayLike, *, ax: Any = None) -> Axes:
    """Draw the squared error as a surface over the bias and the weight.

    A dot marks the fit. If it had `record=True`, the path of its descent is drawn too.

    Args:
        model: a linear regression on one feature.
        X: rows of one feature.
        y: their targets.
        ax: matplotlib Axes made with `projection="3d"`. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is of another kind, there is more than one feature or target, or
            `ax` is not three-dimensional.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> model = jc.linear.fit(X[:, 2:3], X[:, 3])
        >>> ax = jc.plot.cost_surface(model, X[:, 2:3], X[:, 3])
    """
    ax, (grid, costs, path) = axes(ax, projection="3d"), _cost_grid(model, X, y)
    if not hasattr(ax, "plot_surface"):
        raise InputError('ax must be made with projection="3d", or be left out.')
    ax.plot_surface(*grid, costs, cmap="viridis", alpha=0.6, linewidth=0)
    ax.plot(*path, ".-", color=colour(3), markersize=3, linewidth=1, zorder=10)
    ax.set(xlabel="bias", ylabel="weight", zlabel="cost")
    ax.locator_params(nbins=4)
    ax.set_box_aspect(None, zoom=0.85)
    return ax


def _cost_grid(
    model: Linear, X: Features, y: ArrayLike
) -> tuple[tuple[NDArray[np.float64], ...], NDArray[np.float64], NDArray[np.float64]]:
    require(model, "the result of linear.fit", "weights", "bias")
    x, y = _one_feature(X, y, model.columns)
    if np.size(model.weights) != 1:
        raise InputError("This picture needs a model with one weight.")
    steps = model if model.info is None or model.info.padded_path is None else model.info.path
    path = np.stack([np.ravel(steps.bias), np.ravel(steps.weights)]).astype(float)

    def cost(bias: NDArray[np.float64], weight: NDArray[np.float64]) -> NDArray[np.float64]:
        spread = weight**2 * x.var() - 2 * weight * np.cov(x, y, ddof=0)[0, 1] + y.var()
        return (spread + (bias + weight * x.mean() - y.mean()) ** 2) / 2

    slope = y.std() / x.std()
    radius = np.maximum(1.3 * np.ptp(path, 1), [slope * np.sqrt(np.mean(x**2)), slope])
    grid = np.meshgrid(*np.linspace(path[:, -1] - radius, path[:, -1] + radius, 120).T)
    return grid, cost(*grid), np.vstack([path, cost(*path)])


def _one_feature(
    X: Features, y: ArrayLike, columns: Columns
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    table = read_table(X, columns)
    targets = read_numbers(align_rows(y, index_of(X), "y"), table.shape[0], "y")
    if table.shape[1] != 1 or targets.shape[1] != 1:
        raise InputError("This picture needs one feature and one target.")
    return finite_rows(table)[:, 0], targets[:, 0]
