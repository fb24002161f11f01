"""Models of two features, drawn in their plane."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import read_table
from jaxclassic.kmeans import KMeans
from jaxclassic.plot.canvas import (
    Axes,
    axes,
    colour,
    dots,
    finite_rows,
    last_step,
    literal,
    require,
)

_GRID = 256


def clusters(model: KMeans, X: Features, *, ax: Axes | None = None) -> Axes:
    """The rows in their clusters' colours, and the centres' paths if the fit had `record=True`."""
    require(model, "the result of kmeans.fit", "centers", "predict")
    ax, points = start_plane(model, X, ax)
    dots(ax, points, c=[colour(label) for label in model.predict(points)], s=12, alpha=0.6)
    if model.info is not None and model.info.padded_path is not None:
        path = np.asarray(model.info.path.centers)
        ax.plot(path[..., 0], path[..., 1], "k.-", linewidth=1, markersize=4)
    dots(ax, np.asarray(model.centers), c="black", marker="X", s=90, edgecolors="white", zorder=3)
    return ax


def decision_boundary(
    model: Any, X: Features, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The region that a classifier gives to each class, under the rows."""
    require(model, "a fitted classifier", "predict_index", "classes")
    y = align_rows(y, index_of(X), "y")
    ax, points = start_plane(model, X, ax)
    grid = grid_around(points)
    regions = model.predict_index(grid.reshape(2, -1).T).reshape(grid.shape[1:])
    colours = [colour(index) for index in range(len(model.classes))]
    truth = model.predict(points) if y is None else read_labels(y, len(points))
    for index, label in enumerate(model.classes.tolist()):
        inside = (regions == index).astype(float)
        if inside.any():
            ax.contourf(*grid, inside, [0.5, 1.5], colors=[colours[index]], alpha=0.15)
        if inside.any() and not inside.all():
            ax.contour(*grid, inside, [0.5], colors="dimgrey", linewidths=0.8)
        dots(ax, points[truth == label], c=colours[index], s=14, label=literal(label))
    ax.legend()
    return ax


def start_plane(model: Any, X: Features, ax: Axes | None) -> tuple[Axes, Any]:
    """Axes named after the two columns, and the rows as an array."""
    table = read_table(X, model.columns)
    if table.shape[1] != 2:
        raise InputError(f"This picture needs two features, and X has {table.shape[1]}.")
    ax, names = axes(ax), table.columns or ("x₁", "x₂")
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax, finite_rows(table)


def grid_around(points: Any) -> Any:
    """The two coordinates of a grid that covers the points, with a margin."""
    low, high = points.min(0), points.max(0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    return np.array(np.meshgrid(*np.linspace(low - margin, high + margin, _GRID).T))


def density_contours(model: Any, X: Features, *, ax: Axes | None = None) -> Axes:
    """A detector's density, with its threshold in red and a ring around each row that it flags."""
    require(model, "the result of anomaly.fit", "log_density")
    ax, points = start_plane(model, X, ax)
    grid, cut = grid_around(points), float(last_step(model).log_epsilon)
    levels = model.log_density(grid.reshape(2, -1).T).reshape(grid.shape[1:])
    drop = max(levels.max() - cut, 1e-3)
    ax.contour(
        *grid,
        levels,
        levels.max() - drop * np.array([8, 4, 2, 0.5, 0.15]),
        colors="grey",
        linewidths=0.6,
        linestyles="solid",
    )
    ax.contour(*grid, levels, [cut], colors=colour(3), linestyles="solid")
    dots(ax, points, s=8)
    dots(ax, points[model.predict(points)], s=90, facecolors="none", edgecolors=colour(3))
    return ax


def projection(model: Any, X: Features, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows along the first two components, coloured by their `labels`."""
    require(model, "a fitted model with a transform, such as pca.fit gives", "transform", "columns")
    labels = align_rows(labels, index_of(X), "labels")
    ax, Z = axes(ax), read_table(model.transform(X)).take(slice(None))
    if Z.shape[1] < 2:
        raise InputError("This picture needs two components.")
    names, groups = distinct(
        np.zeros(len(Z)) if labels is None else read_labels(labels, len(Z), "labels")
    )
    for group, name in enumerate(names.tolist()):
        dots(ax, Z[groups == group, :2], s=12, label=literal(name))
    shares = [f" ({share:.0%})" for share in getattr(last_step(model), "variance_ratio", [])] or [
        "",
        "",
    ]
    ax.set(xlabel=f"component 1{shares[0]}", ylabel=f"component 2{shares[1]}")
    if labels is not None:
        ax.legend()
    return ax
