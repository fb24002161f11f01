"""Where the rows are kept on an accelerator, and how its memory is judged."""

import contextlib
import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxclassic as jc
from jaxclassic._backend import hardware
from jaxclassic._data import large_input, shared_copy, sources
from jaxclassic._data.tables import read_table
from jaxclassic._exec.launcher import Launcher
from tests.helpers import close, f32, planned_bytes, rng

X = rng().normal(size=(4001, 5)).astype(f32)
DEPENDENT = np.c_[X[:, :4], X[:, 0]]
NUMBERS = X @ f32([1, 2, 0, 0, -1])
LABELS = X[:, 0] > 0


@pytest.fixture(autouse=True)
def _gpu():
    with jc.tuned_for("gpu"):
        yield


@contextlib.contextmanager
def fetches(monkeypatch):
    """The sizes of the arrays that are read on the host. A CPU's transfer guard lets all pass."""
    sizes = [0]

    def watch(owner, name):
        read = getattr(owner, name)

        def watched(array, *args, **kwargs):
            if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
                sizes.append(array.size)
            return read(array, *args, **kwargs)

        patch.setattr(owner, name, watched)

    with monkeypatch.context() as patch:
        for owner, name in [(np, "asarray"), (np, "array"), (type(jnp.zeros(())), "__array__")]:
            watch(owner, name)
        yield sizes


def _squared(w, x, y):
    return (x @ w - y) ** 2


CALLS = {
    "minimize": lambda X: jc.optimize.minimize(_squared, np.zeros(5), (X, NUMBERS)).params,
    "map_reduce": lambda X: jc.parallel.map_reduce(jnp.square, X),
    "map_reduce on devices": lambda X: jc.parallel.map_reduce(jnp.square, X, devices=jax.devices()),
    "online update": lambda X: jc.online.pca.update(jc.online.pca.init(X), X).model.variances,
    "mini-batch K-means": lambda X: jc.online.kmeans.fit(X, 1, batch_size=64).model.centers,
    "svm": lambda X: jc.svm.fit(X, LABELS).decision_function(X),
    "polynomial": lambda X: jc.features.polynomial(X).transform(X),
    "devices": lambda X: jc.linear.fit(X, NUMBERS, devices=jax.devices()).predict(X),
    "a dependent column": lambda X: jc.linear.fit(X[:, [0, 1, 2, 3, 0]], NUMBERS).weights,
    "chain": lambda X: jc.features.chain(jc.features.standardize, jc.pca.fit)(X).transform(X),
    "cross_validate": lambda X: (
        jc.diagnose.cross_validate(jc.linear.fit, X, X[:, 0] ** 2, folds=2).mean
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_rows_on_an_accelerator_stay_there(name, monkeypatch):
    with fetches(monkeypatch) as sizes:
        found = CALLS[name](jax.device_put(X))
    assert max(sizes) < X.size / 2
    close(found, CALLS[name](X), 1e-3, 5e-3)


@pytest.mark.parametrize("fit", [jc.pca.fit, functools.partial(jc.kmeans.fit, k=3)])
def test_large_rows_on_an_accelerator_are_predicted_without_a_copy(fit, monkeypatch):
    model, bad = fit(X + 100), jax.device_put(X + 100).at[7, 2].set(np.inf)
    expected = model.transform(X + 100)
    monkeypatch.setattr(large_input, "_LEAST_IN_PLACE", 0)
    monkeypatch.setattr(hardware, "_ACCELERATOR", hardware._ACCELERATOR._replace(block_rows=256))
    close(model.transform(jax.device_put(X + 100)), expected, atol=1e-5)
    assert (
        planned_bytes(lambda X: model.transform(X).sum(), (2**16, 5))
        < 1.5 * 2**16 * expected[0].nbytes
    )
    assert np.flatnonzero(np.isnan(jax.jit(model.transform)(bad)).all(1)).tolist() == [7]
    with pytest.raises(jc.InputError, match="infinity in row 7, column 2"):
        model.transform(bad)


@pytest.mark.parametrize("classes", [[False, True], [-1, 7], [2.0, 3.0]])
def test_predicted_labels_stay_on_an_accelerator(classes, monkeypatch):
    model = jc.logistic.fit(X, np.take(classes, LABELS.astype(int)))
    with fetches(monkeypatch) as sizes:
        found = model.predict(jax.device_put(X))
    assert max(sizes) < len(X)
    assert found.dtype.kind == model.classes.dtype.kind
    assert found.tolist() == model.predict(X).tolist()


def test_a_checkpoint_tells_rows_on_an_accelerator_apart_without_fetching_them(
    monkeypatch, tmp_path
):
    fit = functools.partial(jc.logistic.fit, y=LABELS, checkpoint=tmp_path / "fit")
    with fetches(monkeypatch) as sizes:
        first, again = (fit(jax.device_put(X)) for _ in range(2))
    assert max(sizes) < X.size / 2
    assert first.weights.tolist() == again.weights.tolist()
    with pytest.raises(jc.StorageError, match="other data"):
        fit(jax.device_put(X[[1, 0, *range(2, len(X))]]))


@pytest.mark.parametrize("spread", [False, True], ids=["one device", "four devices"])
def test_all_the_steps_of_a_fit_share_one_upload(spread, monkeypatch):
    given, call = [], Launcher.__call__
    monkeypatch.setattr(
        Launcher, "__call__", lambda self, *a, **k: given.append(self._rows) or call(self, *a, **k)
    )
    options = {"devices": jax.devices()} if spread else {}
    jc.logistic.fit(DEPENDENT, LABELS ^ (X[:, 4] > 1), l2=0, progress=True, **options)
    assert len(given) > 5
    assert isinstance(given[0].X, jax.Array)
    assert all(rows.X is given[0].X for rows in given)


@pytest.mark.parametrize("rows", [X.astype(float), pd.DataFrame(X)], ids=["float64", "frame"])
def test_a_searchs_fits_and_predictions_share_one_upload(rows, monkeypatch):
    copies, shift = [], shared_copy.shift_on_host
    monkeypatch.setattr(shared_copy, "shift_on_host", lambda *a: copies.append(a) or shift(*a))
    grid = {"l2": [1e5, 1.0], "solver": ["direct", "gd"]}
    assert jc.diagnose.grid_search(jc.linear.fit, rows, NUMBERS, grid, test=None).best["l2"] == 1
    assert len(copies) == 2  # and one for the final fit


def test_memory_is_that_of_a_card_and_of_all_the_devices_in_use(monkeypatch):
    with pytest.raises(jc.SizeError, match="room for 80.0 GB"):
        jc.logistic.fit(np.ones((2, 100_000)), [0, 1], solver="newton")
    monkeypatch.setattr(hardware, "_ABSENT_CARD_BYTES", 10**9)
    rows = np.lib.stride_tricks.as_strided(f32([np.nan]), (2**22, 100), (0, 0))  # 1.7 GB
    with pytest.raises(jc.SizeError, match="needs 1.7 GB, and there is room for 1.0 GB"):
        jc.pca.fit(rows)
    with pytest.raises(jc.InputError, match="NaN"):  # so it had room, and began to copy
        jc.pca.fit(rows, devices=jax.devices()[:2])
    monkeypatch.setattr(hardware, "_ABSENT_CARD_BYTES", 1.5 * X.nbytes)
    with pytest.raises(jc.SizeError, match="with its shifted copy"):
        jc.pca.fit(jax.device_put(X))


def test_a_block_larger_than_the_read_ahead_is_still_read_ahead(monkeypatch):
    monkeypatch.setattr(sources, "_AHEAD_BYTES", 100)
    second_is_read = threading.Event()

    def passing():
        yield 0, read_table(X[:2000])
        second_is_read.set()
        yield 2000, read_table(X[2000:])

    reader = sources.Reader(sources.Batches(read_table(X), passing), None, None, 1)
    close(reader.fetch(np.asarray(0), 2000), X[:2000])
    assert second_is_read.wait(60)
