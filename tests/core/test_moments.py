"""The columns' statistics and units, and other small pieces of linear algebra."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxclassic._data.boundary import read_rows
from jaxclassic._linalg import maxima, moments
from jaxclassic._linalg.cholesky import inverse_transpose
from jaxclassic._linalg.moments import column_statistics, power_of_two_below
from tests.helpers import close, rng


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_unit_is_the_power_of_two_at_or_below_without_a_64_bit_bitcast(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp + 1, limits.maxexp - 3))
    x = np.concatenate([powers, np.nextafter(powers, dtype(0)), dtype(1.5) * powers])
    with jax.enable_x64(dtype == np.float64):
        unit = jax.jit(power_of_two_below)
        np.testing.assert_array_equal(unit(x), np.ldexp(dtype(0.5), np.frexp(x)[1]))
        assert dtype == np.float32 or "bitcast" not in unit.lower(x).as_text()


@pytest.mark.parametrize("weighted", [False, True])
def test_the_statistics_of_many_blocks_leave_out_padding_and_rows_of_no_weight(weighted):
    X = rng().uniform(1, 2, (150_001, 5)).astype(np.float32)
    weight = np.ones(len(X))
    if weighted:
        weight[70_000:70_010], weight[5] = 0, 3000
        X[70_003] = 50
    rows = read_rows(X, shift=False).rows
    rows = dataclasses.replace(rows, weight=np.pad(weight, (0, rows.size - len(X))).astype("f"))
    stats = jax.jit(column_statistics)(rows)
    close(stats.mean, np.average(X, 0, weight), 2e-6)
    close(stats.low, X[weight > 0].min(0), 0)
    close(stats.high, X[weight > 0].max(0), 0)


@pytest.mark.parametrize("d", [32, 100])
def test_a_triangular_inverse_by_blocks_is_the_inverse(d):
    Z = rng(d).normal(size=(2 * d, d)) + 3 * rng().normal(size=(2 * d, 1))
    lower = np.linalg.cholesky(Z.T @ Z).astype(np.float32)
    close(jax.jit(inverse_transpose)(lower), np.linalg.inv(lower.astype(float)).T, 0, 1e-6)


@given(arrays(np.float32, st.sampled_from([40, 96]), elements=st.floats(allow_nan=False, width=32)))
def test_the_maximum_by_integers_is_numpys(values):
    values = values + np.float32(0)  # so that no zero is negative
    assert _argmax(values) == values.argmax()


_argmax = jax.jit(maxima.argmax)


@pytest.mark.parametrize("shape", [(5, 7), (230, 5001)])
def test_the_rows_gram_matrix_by_blocks_and_tiles_is_the_product(shape):
    X = rng().normal(size=shape).astype(np.float32) + 3
    centred = X.astype(float) - X[0]
    close(jax.jit(moments.gram_of_rows)(X, X[0]), centred @ centred.T, 1e-5, 1e-6 * shape[1])


def test_a_sliced_top_k_does_not_sort_its_whole_input():
    def best(values):
        return jax.tree.map(lambda found: found[:-1], maxima.top_k(values, 5))

    values = rng().normal(size=1000).astype(np.float32)
    assert " sort(" not in jax.jit(best).lower(values).compile().as_text()
    np.testing.assert_array_equal(best(values)[1], np.argsort(-values)[:4])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(50, 170), (50, 601)])
def test_a_gram_matrix_by_tiles_is_the_product(shape, weighted):
    Z, weight = rng().normal(size=shape), rng().uniform(size=shape[0]) ** weighted
    found = jax.jit(moments.gram)(Z, weight if weighted else None)
    close(found, Z.T * weight[None] @ Z, 1e-5, 1e-6 * shape[0])
