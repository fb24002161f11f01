"""Thresholds for rows that are a time series, and for ordered rows that are not one."""

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxclassic as jc

FITS = {
    "Gaussian": jc.anomaly.fit,
    "mixture": lambda X, **options: jc.anomaly.fit(X, components=2, **options),
    "neighbours": jc.anomaly.fit_neighbors,
}


def series(seed, persistence, n_rows=2000):
    """Each column is autoregressive, with a standard normal distribution."""
    noise = np.random.default_rng(seed).normal(size=(n_rows + 5000, 8))
    return lfilter([(1 - persistence**2) ** 0.5], [1, -persistence], noise, axis=0)[5000:]


def rates(detectors):
    """The shares of fresh rows, and of faults in one column, that are flagged."""
    fresh = np.random.default_rng(99).normal(size=(4000, 8))
    faults = np.c_[np.full(4000, 8), fresh[:, 1:]]
    return np.mean([[each.predict(X).mean() for X in (fresh, faults)] for each in detectors], 0)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("persistence", "most"), [(0.9, 0.003), (0.99, 0.04)])
def test_a_series_gives_few_false_alarms_and_still_shows_faults(name, persistence, most):
    false_alarms, found = rates([FITS[name](series(seed, persistence)) for seed in range(4)])
    assert false_alarms < most
    assert found > 0.8


def test_ample_rows_that_change_slowly_give_few_false_alarms():
    false_alarms, found = rates([jc.anomaly.fit(series(seed, 0.999, 20_000)) for seed in range(4)])
    assert false_alarms < 0.02
    assert found > 0.95


def ordered(kind):
    rng = np.random.default_rng(0)
    X, along = rng.normal(size=(2000, 8)), np.linspace(0, 2 * np.pi, 2000)
    if kind == "by a column":
        X += X[:, :1]
        return X[X[:, 0].argsort()]
    if kind == "along a curve":
        return np.cos(along[:, None] + np.arange(8)) + 0.02 * X
    return X + np.repeat(10 * rng.normal(size=(kind, 8)), 2000 // kind, 0)


@pytest.mark.parametrize("kind", ["by a column", "along a curve", 4, 10, 40])
def test_sorted_rows_and_clusters_get_the_threshold_of_shuffled_ones(kind):
    X = ordered(kind)
    shuffled = np.random.default_rng(1).permutation(X)
    thresholds = [jc.anomaly.fit_neighbors(rows).threshold for rows in (X, shuffled)]
    np.testing.assert_allclose(*thresholds, rtol=1e-3)


def test_a_series_has_one_threshold_however_it_is_given():
    X = series(0, 0.99).astype(np.float32)
    gaps = np.insert(X, np.arange(0, 2000, 50), 0, axis=0)
    found = [
        jax.jit(jc.anomaly.fit)(X),
        jc.anomaly.fit(X, devices=jax.devices()),
        jc.anomaly.fit(gaps, sample_weight=1.0 * gaps.any(1)),
    ]
    expected = jc.anomaly.fit(X).threshold
    np.testing.assert_allclose([each.threshold for each in found], expected, rtol=1e-3)
