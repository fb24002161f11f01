"""The columns and the components, one by one."""

import math

import numpy as np

from jaxclassic import features
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._data import settings
from jaxclassic._data.frames import as_frame, column_names
from jaxclassic._data.tables import column_indices, column_name, read_table
from jaxclassic.features.chaining import Chain, last_step
from jaxclassic.features.columns import ColumnKeys
from jaxclassic.pca.model import PCA
from jaxclassic.plot.canvas import Axes, axes, colour, escaped, require


def retained_variance(model: PCA | Chain, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance that the first k components keep, against k.

    Dotted lines mark 95% and 99%.

    Args:
        model: a fitted PCA, or a chain that ends in one.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is not a PCA.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.retained_variance(jc.pca.fit(X))
    """
    require(pca := last_step(model), "the result of pca.fit", "variance_ratio")
    ax, kept = axes(ax), np.cumsum(np.asarray(pca.variance_ratio))
    ax.plot(np.arange(len(kept)) + 1, kept, marker="." * (len(kept) < 70))
    for share in (0.95, 0.99):
        ax.axhline(share, color="grey", linestyle=":", linewidth=0.8)
    ax.set(xlabel="components", ylabel="variance kept", ylim=(0, 1.02))
    ax.locator_params("x", integer=True)
    return ax


def components(
    model: PCA | Chain, shape: tuple[int, int], n: int = 16, *, ax: Axes | None = None
) -> Axes:
    """Draw the first principal components as images, with red positive and blue negative.

    Args:
        model: a fitted PCA, or a chain that ends in one.
        shape: an image's height and width.
        n: the most components to draw.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if the model is not a PCA, or `shape` does not have a pixel for each feature.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.components(jc.pca.fit(X), (2, 2))
    """
    require(pca := last_step(model), "the result of pca.fit", "components")
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise InputError(f"shape must be an image's height and width, not {shape!r}.")
    height, width = (settings.count("shape", side) for side in shape)
    vectors, ax = np.asarray(pca.components)[: settings.count("n", n)], axes(ax)
    if height * width != vectors.shape[1]:
        raise InputError(f"An image of shape {shape} does not have {vectors.shape[1]} pixels.")
    across = math.ceil(len(vectors) ** 0.5)
    images = (vectors / np.abs(vectors).max(1, keepdims=True)).reshape(-1, height, width)
    tiles = np.pad(images, ((0, -len(images) % across), (0, 1), (0, 1)), constant_values=np.nan)
    mosaic = np.block([list(row) for row in tiles.reshape(-1, across, *tiles.shape[1:])])
    ax.imshow(mosaic, cmap="RdBu_r", vmin=-1, vmax=1)
    ax.set_axis_off()
    return ax


def histograms(X: Features, only: ColumnKeys | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each column's histogram under the Gaussian that fits it, to show skew and outliers.

    The scale is in standard deviations. Values below -4 or above 6 are drawn at those ends.

    Args:
        X: rows by features. Blanks are left out.
        only: the names or numbers of the columns to draw. By default, all of them.
        ax: the matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The Axes.

    Raises:
        InputError: if a column holds text or is all blank, or X has no column that `only` names.

    Example:
        >>> import jaxclassic as jc
        >>> X, y = jc.datasets.load_iris()
        >>> ax = jc.plot.histograms(X, only=[0, 2])
    """
    if only is not None and (frame := as_frame(X)) is not None and column_names(frame):
        X, only = features.select(X, only).transform(X), None  # the others may be text
    table, ax = read_table(X), axes(ax)
    indices, values = column_indices(only, table.columns, table.shape[1]), table.take(slice(None))
    edges = np.linspace(-4, 6, 51)
    gaussian = np.exp(-(edges**2) / 2) / (2 * np.pi) ** 0.5
    for row, index in enumerate(indices):
        column = values[np.isfinite(values[:, index]), index].astype(float)
        if not column.size:
            raise InputError(f"In X, {column_name(table.columns, index)} has no values to draw.")
        scaled = np.clip((column - column.mean()) / (column.std() or 1), edges[0], edges[-1])
        heights = np.histogram(scaled, edges, density=True)[0]
        top = max(heights.max(), 0.4) / 0.9
        ax.stairs(heights / top - row, edges, baseline=-row, fill=True, color=colour(0))
        ax.plot(edges, gaussian / top - row, color=colour(1), linewidth=1)
    names = [escaped(table.columns[index] if table.columns else index) for index in indices]
    ax.set_yticks(0.3 - np.arange(len(indices)), names)
    ax.set(xlabel="standard deviations from the mean")
    return ax
