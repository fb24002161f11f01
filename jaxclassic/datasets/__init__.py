"""Data sets: the iris flowers, which are included, and a reader for MovieLens."""

from jaxclassic.datasets.iris import load_iris
from jaxclassic.datasets.movielens import load_movielens

__all__ = ["load_iris", "load_movielens"]
