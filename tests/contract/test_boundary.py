"""The host boundary, failure and storage, for every model."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import jaxclassic as jc
from tests.contract.subjects import for_each_model
from tests.helpers import compilations

pytestmark = for_each_model
NAMES = ["a", "b", "c", "d", "e"]


def test_every_container_and_dtype_gives_the_same_model(subject):
    X, y = subject.data()
    X = np.round(8 * X) + 100
    expected = subject.fit(X, y)
    forms = [
        X.tolist(), jnp.asarray(X), np.asfortranarray(X), X.astype(np.uint8), X.astype(np.int64),
        X.astype(np.float16), X.astype(">f8"), np.repeat(X, 2, 1)[:, ::2],
        scipy.sparse.csc_array(X),
        pd.DataFrame(X, columns=NAMES).astype({"a": "Int64"}), pl.DataFrame(X, schema=NAMES),
    ]  # fmt: skip
    for form in forms:
        subject.agree(subject.fit(form, pd.Series(y)), expected, form, X)


def test_output_is_numpy_for_host_input_and_jax_for_jax_input(subject):
    X, y = subject.data()
    model = subject.fit(X, y)
    assert type(subject.output(model, X)) is np.ndarray
    assert isinstance(subject.output(model, jnp.asarray(X)), jax.Array)
    assert len(subject.output(model, X[:0])) == 0


def test_the_callers_array_is_neither_changed_nor_shared(subject):
    X, y = subject.data()
    kept = X.copy()
    model = subject.fit(X, y)
    before = subject.output(model, X)
    np.testing.assert_array_equal(X, kept)
    X[:] = 0
    np.testing.assert_array_equal(subject.output(model, kept), before)


@pytest.mark.numerical
def test_a_timestamp_sized_offset_costs_no_digits(subject):
    subject.require("offset")
    X, y = subject.data()
    far = X + np.array([1.7e9, 0, -1e6, 0, 0])
    subject.agree(subject.fit(far, y), subject.fit(X, y), far, X)


def test_named_columns_are_matched_by_name(subject):
    X, y = subject.data()
    frame = pd.DataFrame(X, columns=NAMES)
    model = subject.fit(frame, y)
    subject.agree(model, model, frame[NAMES[::-1]].assign(note="x"), X)
    with pytest.raises(jc.InputError, match=r"lacks the columns \['c'\]"):
        subject.output(model, frame.drop(columns="c"))


def test_bad_input_is_named(subject):
    X, y = subject.data()
    model, spoiled = subject.fit(X, y), X.copy()
    spoiled[7, 2] = np.nan
    for call in (lambda X: subject.fit(X, y), lambda X: subject.output(model, X)):
        with pytest.raises(jc.InputError, match=r"NaN.* row 7, column 2"):
            call(spoiled)
        with pytest.raises(jc.InputError, match="column 'b' holds text"):
            call(pd.DataFrame(X, columns=NAMES).assign(b="north"))
        with pytest.raises(jc.InputError, match="rows by features"):
            call(X[:, 0])
    with pytest.raises(jc.InputError, match="4 columns, but the model has 5"):
        subject.output(model, X[:, :4])
    with pytest.raises(jc.InputError, match="no rows"):
        subject.fit(X[:0], y[:0])
    with pytest.raises(jc.InputError, match="row 0 has -1"):
        subject.fit(X, y, sample_weight=-np.ones(len(X)))
    if subject.target:
        with pytest.raises(jc.InputError, match=r"202.* 203 rows"):
            subject.fit(X, y[1:])


def test_labels_come_back_as_they_went_in(subject):
    if subject.target not in ("classes", "two classes"):
        pytest.skip("not a classifier")
    X, y = subject.data()
    index = subject.fit(X, y).predict(X)
    for labels in (np.array(["ant", "bee", "cat"]), np.array([-1, 3, 2**40 + 5])):
        model = subject.fit(X, labels[y][:, None])
        assert model.predict(X).dtype == labels.dtype
        np.testing.assert_array_equal(model.predict(X), labels[index])
    worded = subject.fit(X, np.array(["ant", "bee", "cat"])[y])
    with pytest.raises(jc.TracingError, match="predict_index"):
        jax.jit(worded.predict)(X)
    X[0, 0] = np.nan
    np.testing.assert_array_equal(jax.jit(worded.predict_index)(X), [-1, *index[1:]])


def test_thirty_batch_sizes_cost_one_compilation_and_change_no_row(subject):
    X, y = subject.data()
    model = subject.fit(X, y)
    whole = subject.output(model, X)
    with compilations() as seen:
        batches = [subject.output(model, X[:size]) for size in range(1, 31)]
    assert len(seen) <= 1
    for batch in batches:
        np.testing.assert_allclose(batch, whole[: len(batch)], 1e-4, 1e-5)


def test_stopping_at_max_iter_warns(subject):
    subject.require("max_iter")
    with pytest.warns(jc.ConvergenceWarning, match="max_iter=1"):
        model = subject.fit(*subject.data(), max_iter=1)
    assert model.info.status == jc.Status.MAX_ITER
    assert len(model.info.history) == 2


def test_a_saved_model_comes_back_whole(subject, tmp_path):
    X, y = subject.data()
    frame = pd.DataFrame(X, columns=NAMES)
    model = subject.fit(frame, y)
    jc.save(tmp_path / "model", model)
    loaded = jc.load(tmp_path / "model")
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    jax.tree.map(np.testing.assert_array_equal, loaded, model)
    np.testing.assert_array_equal(subject.output(loaded, frame), subject.output(model, frame))
