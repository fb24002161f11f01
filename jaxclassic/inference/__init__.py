"""The table of a model's coefficients, with their standard errors, intervals and p-values."""

from jaxclassic.inference.coefficients import summary
from jaxclassic.inference.table import Summary

__all__ = ["Summary", "summary"]
