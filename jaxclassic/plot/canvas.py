"""What the pictures share."""

from typing import TYPE_CHECKING, Any

from jaxclassic._core.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

__all__ = ["Axes", "axes", "colour", "dots", "literal"]


def axes(ax: Axes | None, **options: Any) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.figure(figsize=(5.5, 4), layout="constrained").add_subplot(**options)


def literal(text: Any) -> str:
    """The user's text, which matplotlib must neither typeset ($) nor hide from a legend (_)."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colour(index: int) -> str:
    return f"C{index}"


def dots(ax: Axes, points: Any, **style: Any) -> None:
    ax.scatter(points[:, 0], points[:, 1], **style)
