"""Numerical building blocks: statistics, factorisations, distances and derivatives."""
