"""Data sets."""

from jaxclassic.datasets.iris import load_iris

__all__ = ["load_iris"]
