import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxclassic as jc
from jaxclassic._backend import hardware
from jaxclassic._data import large_input
from jaxclassic._data.sources import _Cursor
from tests.helpers import close, compilations, f32, rng

M = 20_011
X = rng().normal(size=(M, 5)) + 3 * rng(1).normal(size=(4, 5))[rng(2).integers(4, size=M)] + 1e9
NUMBERS = (X - 1e9) @ [1, -2, 0, 1, 3] + rng(3).normal(size=M)
WORDS = np.array(["low", "middle", "high"])[
    np.digitize(NUMBERS + 5 * rng(4).normal(size=M), [-5, 5])
]
FITS = {
    "linear": (jc.linear.fit, NUMBERS, "weights"),
    "logistic": (functools.partial(jc.logistic.fit, solver="lbfgs"), WORDS, "weights"),
    "kmeans": (functools.partial(jc.kmeans.fit, k=4, restarts=2), None, "shifted_centers"),
    "pca": (jc.pca.fit, None, "components"),
    "anomaly": (jc.anomaly.fit, None, "log_epsilon"),
}


@pytest.fixture(autouse=True)
def _in_several_blocks(monkeypatch):
    monkeypatch.setattr(hardware, "_CPU", hardware._CPU._replace(narrow_block_cells=0))


def in_batches(rows, y=None, size=3001):
    def source():
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            yield batch if y is None else (batch, y[start : start + size])

    return source


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(large_input, "_least_bytes", lambda: 0)

    def write(rows):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", rows)
        return np.load(path, mmap_mode="r")

    return write


@pytest.mark.parametrize("name", FITS)
def test_batches_and_files_give_the_model_of_the_same_rows_in_memory(name, on_disk):
    fit, y, field = FITS[name]
    targets = () if y is None else (y,)
    expected = fit(X, *targets)
    found = fit(in_batches(X, y))
    close(getattr(found, field), getattr(expected, field), 1e-5, 1e-6)
    with compilations() as seen:
        from_file = fit(on_disk(X), *targets)
    assert not seen
    np.testing.assert_array_equal(getattr(from_file, field), getattr(found, field))
    method = "transform" if name == "pca" else "predict"
    np.testing.assert_array_equal(getattr(found, method)(in_batches(X)), getattr(found, method)(X))


@pytest.mark.parametrize("name", ["logistic", "kmeans"])
def test_a_float32_file_is_read_in_place_and_its_dropped_rows_may_hold_anything(name, on_disk):
    (fit, y, field), rows, weight = FITS[name], f32(X - 1e9 + 100), np.ones(M)
    rows[[5, M - 1], 2], weight[[5, M - 1]] = np.nan, 0
    targets = () if y is None else (y,)
    found, expected = (
        fit(given, *targets, sample_weight=weight) for given in (on_disk(rows), rows)
    )
    close(getattr(found, field), getattr(expected, field), 1e-4, 1e-5)
    with pytest.raises(jc.InputError, match="NaN.*row 5, column 2"):
        fit(on_disk(rows), *targets)


def test_parquet_batches_keep_their_names_on_several_devices(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "rows.parquet", row_group_size=7000)

    def batches():
        with pq.ParquetFile(tmp_path / "rows.parquet") as file:
            yield from file.iter_batches(2500)

    model = jc.pca.fit(batches, 2, devices=jax.devices())
    close(model.transform(frame[list("edcba")]), jc.pca.fit(X, 2).transform(X), atol=1e-3)


def test_a_source_that_misbehaves_is_named():
    spoiled, calls, once = X.copy(), itertools.count(), in_batches(X)()
    spoiled[12_345, 3] = np.inf

    def failing():
        yield X[:9000]
        if next(calls) > 2:
            raise OSError("the disk has gone")
        yield X[9000:]

    for source, error, message in [
        (in_batches(spoiled), jc.InputError, "infinity in row 12345, column 3"),
        (lambda: in_batches(rng(next(calls)).permutation(X))(), jc.InputError, "same order"),
        (lambda: once, jc.InputError, "start afresh"),
        (in_batches(X)(), jc.InputError, "only once"),
        (lambda: [X[:5], X[5:9, :3]], jc.InputError, "from row 5 has 3"),
        (lambda: [], jc.InputError, "no rows"),
    ]:
        with pytest.raises(error, match=message):
            jc.pca.fit(source)
    calls = itertools.count()
    with pytest.raises(OSError, match="disk has gone"):
        jc.pca.fit(failing)
    with pytest.raises(jc.InputError, match="jc.online"):
        jc.logistic.fit(in_batches(X, WORDS), solver="sgd")
    with pytest.raises(jc.InputError, match="y is missing"):
        jc.linear.fit(in_batches(X))
    with pytest.raises(jc.TracingError, match="batches"):
        jax.jit(lambda: jc.pca.fit(in_batches(X), 2))()
    scaler = jc.features.standardize(X)
    with pytest.raises(jc.InputError, match="uses JAX"):
        jc.pca.fit(lambda: map(scaler.transform, in_batches(X)()), devices=jax.devices())


def test_every_block_after_a_failure_names_its_cause():
    def blocks():
        yield "first"
        raise OSError("the disk has gone")

    cursor = _Cursor(blocks(), "allow", 0, 10)
    with ThreadPoolExecutor(1) as thread:
        first, *later = [cursor.advance(thread, 4) for _ in range(3)]
    assert first.result() == "first"
    assert [str(block.exception()) for block in later] == ["the disk has gone"] * 2


def test_a_file_can_be_differentiated_through_and_batches_read_in_float64(on_disk):
    def slope(rows):
        return jax.grad(lambda l2: jc.linear.fit(rows, NUMBERS, l2=l2).weights.sum())(1e4)

    assert slope(on_disk(X)) == slope(X)
    rows = rng().normal(size=(280_000, 8))  # enough to be run on XLA's own threads
    with jax.enable_x64(True):
        model = jc.linear.fit(in_batches(rows, size=50_000), rows @ np.arange(8))
        close(model.weights, np.arange(8), atol=1e-12)
