"""Models of two features, drawn in their plane."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data.frames import align_rows, index_of
from jaxclassic._data.labels import distinct, read_labels
from jaxclassic._data.tables import read_table
from jaxclassic._exec.model import Classifier, Model
from jaxclassic.anomaly import Detector
from jaxclassic.features.chaining import Chain, Transform, last_step
from jaxclassic.kmeans import KMeans
from jaxclassic.plot.canvas import Axes, axes, colour, escaped, finite_rows, require, scatter

_GRID = 256


def clusters(model: KMeans | Chain, X: Features, *, ax: Axes | None = None) -> Axes:
    """Draw the rows in their clusters' colours, with the centres.

    If the fit had `record=True`, the centres' paths are drawn too.

    Args:
        model: a fitted K-means, or a chain that ends in one.
        X: the rows to draw, which must have two features.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is of another kind, or X does not have two finite columns.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> ax = jc.plot.clusters(jc.kmeans.fit(X[:, 2:], k=3), X[:, 2:])
    """
    require(model, "the result of kmeans.fit", "centers", "predict")
    ax, points = _named_axes(model, X, ax)
    scatter(ax, points, c=[colour(label) for label in model.predict(points)], s=12, alpha=0.6)
    if model.info is not None and model.info.padded_path is not None:
        path = np.asarray(model.info.path.centers)
        ax.plot(path[..., 0], path[..., 1], "k.-", linewidth=1, markersize=4)
    scatter(
        ax, np.asarray(model.centers), c="black", marker="X", s=90, edgecolors="white", zorder=3
    )
    return ax


def decision_boundary(
    model: Classifier | Chain, X: Features, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the region that a classifier gives to each class, under the rows.

    Args:
        model: a fitted classifier, or a chain that ends in one.
        X: the rows to draw, which must have two features.
        y: the rows' true labels, which colour them. By default the predicted ones do.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is of another kind, or X does not have two finite columns.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.decision_boundary(jc.logistic.fit(X[:, 2:], y), X[:, 2:], y)
    """
    require(model, "a fitted classifier", "predict_index", "classes")
    y = align_rows(y, index_of(X), "y")
    ax, points = _named_axes(model, X, ax)
    grid = _grid_around(points)
    regions = model.predict_index(grid.reshape(2, -1).T).reshape(grid.shape[1:])
    colours = [colour(index) for index in range(len(model.classes))]
    truth = model.predict(points) if y is None else read_labels(y, len(points))
    for index, label in enumerate(model.classes.tolist()):
        inside = (regions == index).astype(float)
        if inside.any():
            ax.contourf(*grid, inside, [0.5, 1.5], colors=[colours[index]], alpha=0.15)
        if inside.any() and not inside.all():
            ax.contour(*grid, inside, [0.5], colors="dimgrey", linewidths=0.8)
        scatter(ax, points[truth == label], c=colours[index], s=14, label=escaped(label))
    ax.legend()
    return ax


def density_contours(model: Detector | Chain, X: Features, *, ax: Axes | None = None) -> Axes:
    """Draw a detector's density, with its threshold in red and a ring around each flagged row.

    Args:
        model: the result of `anomaly.fit`, or a chain that ends in one.
        X: the rows to draw, which must have two features.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is of another kind, or X does not have two finite columns.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> ax = jc.plot.density_contours(jc.anomaly.fit(X[:, :2]), X[:, :2])
    """
    require(model, "the result of anomaly.fit", "log_density")
    ax, points = _named_axes(model, X, ax)
    grid, cut = _grid_around(points), float(last_step(model).log_epsilon)
    levels = model.log_density(grid.reshape(2, -1).T).reshape(grid.shape[1:])
    drop = max(levels.max() - cut, 1e-3)
    heights = levels.max() - drop * np.array([8, 4, 2, 0.5, 0.15])
    ax.contour(*grid, levels, heights, colors="grey", linewidths=0.6, linestyles="solid")
    ax.contour(*grid, levels, [cut], colors=colour(3), linestyles="solid")
    scatter(ax, points, s=8)
    scatter(ax, points[model.predict(points)], s=90, facecolors="none", edgecolors=colour(3))
    return ax


def projection(
    model: Transform, X: Features, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the rows along a model's first two components.

    Args:
        model: a fitted model with a `transform`, such as a PCA, or a chain that ends in one.
        X: rows with the columns that the fit saw.
        labels: a label for each row, which colours it.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model has no `transform`, or it gives only one column.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.projection(jc.pca.fit(X), X, y)
    """
    require(model, "a fitted model with a transform, such as pca.fit gives", "transform", "columns")
    labels = align_rows(labels, index_of(X), "labels")
    ax, Z = axes(ax), read_table(model.transform(X)).take(slice(None))
    if Z.shape[1] < 2:
        raise InputError("This picture needs two components.")
    names, groups = distinct(
        np.zeros(len(Z)) if labels is None else read_labels(labels, len(Z), "labels")
    )
    for group, name in enumerate(names.tolist()):
        scatter(ax, Z[groups == group, :2], s=12, label=escaped(name))
    ratios = getattr(last_step(model), "variance_ratio", [])
    shares = [f" ({ratio:.0%})" for ratio in ratios] or ["", ""]
    ax.set(xlabel=f"component 1{shares[0]}", ylabel=f"component 2{shares[1]}")
    if labels is not None:
        ax.legend()
    return ax


def _named_axes(
    model: Model | Chain, X: Features, ax: Axes | None
) -> tuple[Axes, NDArray[np.float64]]:
    """Axes named after the two columns, and the rows as an array."""
    table = read_table(X, model.columns)
    if table.shape[1] != 2:
        raise InputError(f"This picture needs two features, and X has {table.shape[1]}.")
    ax, names = axes(ax), table.columns or ("x₁", "x₂")
    ax.set(xlabel=escaped(names[0]), ylabel=escaped(names[1]))
    return ax, finite_rows(table)


def _grid_around(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The two coordinates of a grid that covers the points, with a margin."""
    low, high = points.min(0), points.max(0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    return np.array(np.meshgrid(*np.linspace(low - margin, high + margin, _GRID).T))
