"""The bootstrap's errors against closed forms. Most fits here are weighted means on the host."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import jaxclassic as jc
from jaxclassic import diagnose, features
from tests.helpers import close, rng


def error_of_mean(values, **options):
    def fit(X, sample_weight):
        return np.average(X[:, 0], weights=np.asarray(sample_weight))

    found = diagnose.bootstrap(fit, values[:, None], statistic=float, samples=600, **options)
    return found.standard_error


def test_a_weight_of_two_is_a_repeated_row():
    values, counts = rng().normal(size=50), rng(1).integers(30, size=50)
    repeated = np.repeat(values, counts)
    expected = repeated.std() / np.sqrt(len(repeated))
    close(error_of_mean(values, sample_weight=counts), expected, 0.1)
    close(error_of_mean(values, sample_weight=counts * 1.001), expected, 0.1)
    shares = np.full(50, 1 / 50)
    close(error_of_mean(values, sample_weight=shares), values.std() / np.sqrt(50), 0.1)


def test_groups_are_drawn_whole():
    effects, groups = rng().normal(size=40), rng(1).permutation(np.arange(400) % 40)
    expected = effects.std() / np.sqrt(40)
    close(error_of_mean(effects[groups], groups=groups), expected, 0.1)
    # In a panel whose times have no effect, and where each group has a time to itself.
    panel = np.arange(400) % 40, np.arange(400) // 40
    close(error_of_mean(effects[panel[0]], groups=panel[0], times=panel[1]), expected, 0.1)
    close(error_of_mean(effects[groups], groups=groups, times=groups, block=1), expected, 0.1)


def test_a_few_groups_give_the_unbiased_error_of_their_mean():
    effects, groups = np.array([0.0, 1.0, 5.0]), np.arange(30) % 3
    close(error_of_mean(effects[groups], groups=groups), effects.std(ddof=1) / np.sqrt(3), 0.06)


def test_blocks_of_time_keep_the_correlation_of_a_series():
    series = scipy.signal.lfilter([1], [1, -0.8], rng().normal(size=4000))
    order, expected = rng(1).permutation(4000), 1 / (1 - 0.8) / np.sqrt(4000)
    close(error_of_mean(series[order], times=order), expected, 0.2)
    assert error_of_mean(series) < expected / 2.5


def test_a_resample_never_lacks_a_category_or_a_class():
    x = rng().normal(size=60)
    frame = pd.DataFrame({"region": ["east"] + ["west"] * 2 + ["north"] * 57, "x": x})
    y = 2 * x + rng(1).normal(size=60)
    fit = features.chain(features.one_hot, jc.linear.fit)
    found = diagnose.bootstrap(fit, frame, y, samples=60)
    assert found.samples.shape == (60, 4)
    close(found.standard_error[3], (y - np.polyval(np.polyfit(x, y, 1), x)).std() / 60**0.5, 0.35)
    rare = diagnose.bootstrap(jc.logistic.fit, x[:, None], np.arange(60) == 7, samples=20)
    assert np.isfinite(rare.samples).all() and rare.standard_error[0] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "bias"}, "function of the model"),
        ({"statistic": repr}, "must give numbers"),
        ({"statistic": np.flatnonzero}, "shape differs"),
        ({"statistic": lambda model: model.coef_}, "coef_"),
        ({"block": 3}, "times="),
        ({"times": range(9), "block": 9}, "too few"),
        ({"groups": [1] * 9}, "too few"),
    ],
)
def test_a_bootstrap_that_cannot_be_made_is_refused_by_name(options, message):
    with pytest.raises(jc.InputError, match=message):
        diagnose.bootstrap(lambda X, sample_weight: np.array(sample_weight), np.eye(9), **options)
