"""What the pictures share."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import InputError, import_extra
from jaxclassic._data.frames import as_frame
from jaxclassic._data.host_copy import require_finite
from jaxclassic._data.tables import Table
from jaxclassic.features.chaining import last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

__all__ = ["Axes", "axes", "colour", "escaped", "finite_rows", "require", "scatter"]


def axes(ax: Axes | None, **options: str) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        require(ax, "one matplotlib Axes as ax", "set_xlabel")
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.figure(figsize=(5.5, 4), layout="constrained").add_subplot(**options)


def require(given: object, wanted: str, *attributes: str) -> None:
    """Refuse what lacks the `attributes` that a picture draws."""
    if as_frame(given) is not None or not all(hasattr(given, name) for name in attributes):
        found = "None" if given is None else f"a {type(last_step(given)).__name__}"
        raise InputError(f"This picture needs {wanted}, not {found}.")


def finite_rows(table: Table) -> NDArray[np.float64]:
    """All of the rows, in float64."""
    if not table.shape[0]:
        raise InputError("There are no rows to draw.")
    require_finite(table, None)
    return table.take(slice(None)).astype(float)


def escaped(text: object) -> str:
    """The user's text, which matplotlib must neither typeset ($) nor hide from a legend (_)."""
    plain = str(text).replace("$", r"\$")
    return f" {plain}" if plain.startswith("_") else plain


def colour(index: int) -> str:
    return f"C{index}"


def scatter(ax: Axes, points: ArrayLike, **style: Any) -> None:
    x, y = np.asarray(points).T
    ax.scatter(x, y, **style)
