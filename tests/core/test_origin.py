"""An origin keeps every digit that a plain cast would, and those of far measurements too."""

import jax
import numpy as np
import pytest

from jaxclassic._data.boundary import read_rows
from jaxclassic._data.origin import origin_of_points

N = 600
EPS = np.finfo(np.float32).eps
SAMPLED = np.arange(N) % 40 == 20


@jax.jit
def traced(X, weight):
    return read_rows(X, weight).rows.X


def every_route(column, weight=None):
    X = column[:, None]
    weight = np.ones(N) if weight is None else weight
    yield read_rows(X, weight).rows.X[:N, 0]
    yield read_rows(X, weight, only_far=True).rows.X[:N, 0]
    yield np.asarray(traced(X, weight))[:, 0]
    batches = read_rows(lambda: iter(np.split(X, 4)), weight, streams=True)
    yield np.asarray(batches.origin.measure(X))[:, 0]
    if weight.all():
        yield np.asarray(origin_of_points(X).measure(X))[:, 0]


def error_of_differences(shifted, values):
    return np.abs((shifted.astype(float) - shifted[0]) - (values - values[0])).max()


@pytest.mark.parametrize("share", [0.02, 0.3, 0.45])
@pytest.mark.parametrize(
    "codes", [[99999999], [-9999], [1e30], [99999998, 99999999], [7777777, 8888888, 9999999]]
)
def test_sentinels_cost_the_ordinary_values_no_digits(share, codes):
    r = np.random.default_rng(1)
    kinds = [r.normal(size=N), r.integers(0, 2, N), -r.poisson(3, N), r.normal(48.85, 0.01, N)]
    for values in kinds:
        ordinary = (r.random(N) < share) & (~SAMPLED | (share > 0.1))
        column = np.where(ordinary, values, r.choice(codes, N)).astype(float)
        for shifted in every_route(column):
            error = error_of_differences(shifted[ordinary], column[ordinary])
            assert error <= 2 * EPS * np.abs(values).max()


@pytest.mark.parametrize("codes", [[0], [-1], [0, -1], [0, -9999]])
def test_timestamps_among_missing_codes_keep_their_seconds(codes):
    r = np.random.default_rng(2)
    known = r.random(N) > 0.1
    known[20] = False
    column = np.where(known, 1_700_000_000 + r.integers(0, 60, N), r.choice(codes, N))
    for shifted in every_route(column):
        assert error_of_differences(shifted[known], column[known]) == 0


def test_rows_of_weight_zero_have_no_say_in_the_origin():
    live = np.arange(N) >= 10
    column = np.where(live, 1_700_000_000, 0) + np.arange(N)
    for shifted in every_route(column, live.astype(float)):
        assert error_of_differences(shifted[live], column[live]) == 0


def test_a_device_that_holds_only_sentinels_does_not_set_the_origin():
    column = np.r_[np.full(N // 2, 99999999), np.random.default_rng(3).normal(size=N // 2)]
    shifted = jax.pmap(lambda X: read_rows(X, axis_name="rows").rows.X, "rows")(
        column.reshape(2, -1, 1)
    )
    assert error_of_differences(np.asarray(shifted)[1, :, 0], column[N // 2 :]) < 8 * EPS


def test_a_constant_column_becomes_exactly_zero():
    for shifted in every_route(np.full(N, np.float32(19.99))):
        assert not shifted.any()
