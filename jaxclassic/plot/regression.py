"""A regression on one feature: its curve, and its cost over the bias and the weight."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.tables import Columns, read_table
from jaxclassic._data.targets import read_numbers
from jaxclassic.linear.model import Linear
from jaxclassic.plot.canvas import Axes, axes, colour, finite_rows, literal, require


def fitted_curve(model: Any, X: Features, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The rows, and the model's predictions across and a little beyond them."""
    require(model, "a fitted regression", "predict", "columns")
    (x, y), ax = _one_feature(X, y, model.columns), axes(ax)
    margin = 0.05 * np.ptp(x)
    across = np.linspace(x.min() - margin, x.max() + margin, 256)
    ax.scatter(x, y, s=14)
    ax.plot(across, model.predict(across[:, None]), color=colour(1))
    low, high = ax.get_ylim()  # a wild polynomial must not squash the rows
    ax.set_ylim(max(low, y.min() - np.ptp(y) - 1e-9), min(high, y.max() + np.ptp(y) + 1e-9))
    ax.set(xlabel=literal((model.columns or "x")[0]), ylabel="y")
    return ax


def cost_contours(model: Linear, X: Features, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The squared error's contours, with the descent's path if the fit had `record=True`."""
    ax, (grid, costs, route) = axes(ax), _bowl(model, X, y)
    ax.contour(
        *grid, costs, costs.min() + np.ptp(costs) * np.geomspace(1e-3, 1, 12), linewidths=0.8
    )
    ax.plot(*route[:2], ".-", color=colour(3), markersize=3, linewidth=1)
    ax.plot(*route[:2, -1], "x", color="black")
    ax.set(xlabel="bias", ylabel="weight")
    return ax


def cost_surface(model: Linear, X: Features, y: ArrayLike, *, ax: Any = None) -> Axes:
    """The same bowl in three dimensions. A given `ax` needs `projection="3d"`."""
    ax, (grid, costs, route) = axes(ax, projection="3d"), _bowl(model, X, y)
    ax.plot_surface(*grid, costs, cmap="viridis", alpha=0.6, linewidth=0)
    ax.plot(*route, ".-", color=colour(3), markersize=3, linewidth=1, zorder=10)
    ax.set(xlabel="bias", ylabel="weight", zlabel="cost")
    ax.locator_params(nbins=4)
    ax.set_box_aspect(None, zoom=0.85)
    return ax


def _bowl(model: Linear, X: Any, y: Any) -> tuple[Any, Any, Any]:
    require(model, "the result of linear.fit", "weights", "bias")
    x, y = _one_feature(X, y, model.columns)
    if np.size(model.weights) != 1:
        raise InputError("This picture needs a model with one weight.")
    steps = model if model.info is None or model.info.padded_path is None else model.info.path
    route = np.stack([np.ravel(steps.bias), np.ravel(steps.weights)]).astype(float)

    def cost(bias: Any, weight: Any) -> Any:
        spread = weight**2 * x.var() - 2 * weight * np.cov(x, y, ddof=0)[0, 1] + y.var()
        return (spread + (bias + weight * x.mean() - y.mean()) ** 2) / 2

    slope = y.std() / x.std()
    reach = np.maximum(1.3 * np.ptp(route, 1), [slope * np.sqrt(np.mean(x**2)), slope])
    grid = np.meshgrid(*np.linspace(route[:, -1] - reach, route[:, -1] + reach, 120).T)
    return grid, cost(*grid), np.vstack([route, cost(*route)])


def _one_feature(X: Any, y: Any, columns: Columns) -> tuple[Any, Any]:
    table = read_table(X, columns)
    targets = read_numbers(align_rows(y, index_of(X), "y"), table.shape[0], "y")
    if table.shape[1] != 1 or targets.shape[1] != 1:
        raise InputError("This picture needs one feature and one target.")
    return finite_rows(table)[:, 0], targets[:, 0]
