import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.rows import padded_size
from tests.helpers import close, rng


@given(st.integers(1, 10**9))
def test_padding_adds_an_eighth_at_most(n_rows):
    assert n_rows <= padded_size(n_rows) <= max(1024, n_rows * 9 / 8)


@jax.jit
def visits(rows, chosen):
    def count(block, places, seen):
        return seen.at[places].add(block.weight, mode="drop")

    return rows.visit(chosen, count, jnp.zeros(rows.size), 48)


@given(st.integers(0, 999), st.sampled_from([0, 0.01, 0.5, 1]))
def test_each_chosen_row_is_visited_once(seed, share):
    chosen = rng(seed).random(256) < share
    np.testing.assert_array_equal(visits(read_rows(np.ones((256, 1))).rows, chosen), chosen)


def test_traced_integer_timestamps_keep_their_digits():
    t = 1_700_000_000 + np.arange(60, dtype=np.int32)[:, None]
    shifted = jax.jit(lambda X: read_rows(X).rows.X)(t)
    close(np.diff(shifted[:, 0]), 1, 0)


def test_values_beyond_float32_and_huge_sparse_rows_are_refused():
    with pytest.raises(jc.InputError, match=r"1e\+60 in row 2, column 0.*float64"):
        read_rows([[0], [1], [1e60]])
    with pytest.raises(jc.SizeError, match="4,000.0 GB"):
        read_rows(scipy.sparse.csr_array((10**6, 10**6)))


def test_a_masked_cell_is_missing():
    with pytest.raises(jc.InputError, match="missing value.*row 1"):
        read_rows(np.ma.masked_equal([[1], [-999]], -999))
