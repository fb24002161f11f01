"""Standard errors know the fit that they belong to."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxclassic as jc
from tests.helpers import close, rng

pytestmark = pytest.mark.interface

X = np.c_[rng().normal(size=(200, 2)), np.eye(3)[rng(1).integers(3, size=200)]]
NUMBERS = X @ [1, -1, 0.5, 0, -0.5] + rng(2).normal(size=200)
CLASSES = (NUMBERS + rng(3).logistic(size=200) > 1).astype(int)
DESIGN = np.c_[X, np.ones(200)]


def posterior(curvature, l2):
    precision = DESIGN.T * curvature[None] @ DESIGN + np.diag([l2] * 5 + [0])
    return np.sqrt(np.diag(np.linalg.inv(precision)))


def flat(errors):
    return [*errors.weights, errors.bias]


@pytest.mark.parametrize("l2", [0.01, 1.0, 30.0])
@pytest.mark.parametrize("class_weight", [None, {1: 4.0}])
def test_logistic_errors_use_the_fits_penalty_and_class_weights(l2, class_weight, tmp_path):
    jc.save(tmp_path / "model", jc.logistic.fit(X, CLASSES, l2=l2, class_weight=class_weight))
    model, repeats = jc.load(tmp_path / "model"), 1 + 3 * CLASSES * bool(class_weight)
    expected = posterior(repeats * model.predict_proba(X).prod(1), l2)
    close(flat(jc.logistic.standard_errors(model, X, CLASSES)), expected, 1e-3)


def test_linear_errors_use_the_fits_penalty_even_if_its_file_did_not_record_it():
    model = jc.linear.fit(X, NUMBERS, l2=5.0)
    noise = np.sqrt(np.square(model.predict(X) - NUMBERS).sum() / (200 - 6))
    old = dataclasses.replace(model, info=dataclasses.replace(model.info, l2=None))
    for each in (model, old):
        errors = jc.linear.standard_errors(each, X, NUMBERS)
        close(flat(errors), noise * posterior(np.ones(200), 5.0), 1e-3)


def test_a_chain_takes_its_raw_frame_and_matches_the_targets_by_label():
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "kind": list(map("uvw".__getitem__, X[:, 2:].argmax(1)))}
    )
    y = pd.Series(CLASSES)
    model = jc.features.chain(jc.features.one_hot, jc.logistic.fit)(frame, y)
    expected = posterior(model.predict_proba(frame).prod(1), 1.0)
    with pytest.warns(jc.DataWarning, match="matched by label"):
        close(flat(jc.logistic.standard_errors(model, frame, y[::-1])), expected, 1e-3)
    with pytest.raises(jc.InputError, match="for a Linear model.*not for a Logistic"):
        jc.linear.standard_errors(model, frame, y)
