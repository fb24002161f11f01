"""Thresholds for rows that are a time series, and for ordered rows that are not one."""

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxclassic as jc
from tests.helpers import close, rng

FITS = {
    "Gaussian": jc.anomaly.fit,
    "mixture": lambda X, **options: jc.anomaly.fit(X, components=2, **options),
    "neighbours": jc.anomaly.fit_neighbors,
}


def series(seed, persistence, n_rows=2000):
    """Each column is autoregressive, with a standard normal distribution."""
    noise = rng(seed).normal(size=(n_rows + 5000, 8))
    return lfilter([(1 - persistence**2) ** 0.5], [1, -persistence], noise, axis=0)[5000:]


def rates(detectors):
    """The shares of fresh rows, and of faults in one column, that are flagged."""
    fresh = rng(99).normal(size=(4000, 8))
    faults = np.c_[np.full(4000, 8), fresh[:, 1:]]
    return np.mean([[each.predict(X).mean() for X in (fresh, faults)] for each in detectors], 0)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("persistence", "most"), [(0.9, 0.003), (0.99, 0.08)])
def test_a_series_gives_few_false_alarms_and_still_shows_faults(name, persistence, most):
    false_alarms, found = rates([FITS[name](series(seed, persistence)) for seed in range(4)])
    assert false_alarms < most
    assert found > 0.8


def test_ample_rows_that_change_slowly_give_few_false_alarms():
    false_alarms, found = rates([jc.anomaly.fit(series(seed, 0.999, 20_000)) for seed in range(4)])
    assert false_alarms < 0.05
    assert found > 0.95


def test_readings_that_were_filled_forward_give_few_false_alarms():
    tables = (np.repeat(rng(seed).normal(size=(400, 8)), 5, 0) for seed in range(4))
    false_alarms, found = rates(map(jc.anomaly.fit_neighbors, tables))
    assert false_alarms < 0.01
    assert found > 0.95


def test_the_threshold_of_a_series_has_its_derivative():
    X = series(0, 0.9, 9000)[:, :2].astype(np.float32)

    def threshold(scale):
        return jc.anomaly.fit(scale * X).threshold

    close(jax.grad(threshold)(1.0), 2, 1e-2)  # the density falls with the square of the scale


def ordered(kind):
    X, along = rng().normal(size=(2000, 8)), np.linspace(0, 2 * np.pi, 2000)
    if kind == "by a column":
        X += X[:, :1]
        return X[X[:, 0].argsort()]
    if kind == "along a curve":
        return np.cos(along[:, None] + np.arange(8)) + 0.02 * X
    if kind == "daily cycle":
        return X + np.sin(14 * along[:, None] + np.arange(8))
    return X + np.repeat(3 * rng(2).normal(size=(kind, 8)), 2000 // kind, 0)


@pytest.mark.parametrize("kind", ["by a column", "along a curve", "daily cycle", 4, 10, 40])
def test_rows_with_independent_noise_get_the_threshold_of_shuffled_ones(kind):
    X = ordered(kind)
    shuffled = rng(1).permutation(X)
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
