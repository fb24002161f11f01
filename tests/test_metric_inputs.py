"""The forms that labels, scores and rankings come in."""

import collections
import tracemalloc
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.metrics as peer
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import metrics
from jaxclassic.recommend.model import Ranking
from tests.helpers import close, planned_bytes, rng

seeds = given(st.integers(0, 9999))


@seeds
def test_tables_of_gains_and_tied_scores_give_scikit_learns_ndcg(seed):
    r = rng(seed)
    gains, scores = r.integers(4, size=(6, 8)), r.integers(5, size=(6, 8)) / 4
    gains[:, :2] = 0, 1
    frame = pd.DataFrame(gains, list("uvwxyz"), list("abcdefgh"))
    for k in (3, None):
        for true, pred in [
            (gains, scores),
            (gains.tolist(), (4 * scores).astype(int).tolist()),
            (scipy.sparse.csr_array(gains), scores),
            (frame, pd.DataFrame(scores, frame.index, frame.columns).iloc[::-1, ::-1]),
        ]:
            close(metrics.ndcg(true, pred, k), peer.ndcg_score(gains, scores, k=k), 1e-12)
    close(metrics.ndcg(gains[0], scores[0]), peer.ndcg_score(gains[:1], scores[:1]), 1e-12)


def test_scored_items_in_any_form_are_ranked_by_their_scores():
    scored = {"ann": [(3, 4.1), (7, 4.5), (9, 1.0)], "bob": [(1, 3.0), (2, 2.5), (4, 2.0)]}
    prediction = collections.namedtuple("Prediction", "uid iid r_ui est details")
    liked = {"bob": {2, 4}, "ann": {7}}
    ranking = Ranking([np.array([1, 2, 4]), np.array([7, 3, 9])], [np.arange(3.0)[::-1]] * 2)
    for true, pred in [
        (liked, scored),
        (liked, {user: dict(pairs) for user, pairs in scored.items()}),
        (liked, [prediction(u, i, 0, s, {}) for u, pairs in scored.items() for i, s in pairs]),
        ({"ann": [(7, 5), (3, 0)], "bob": [(2, 4), (4, 1)]}, scored),
        ([7, [2, 4]], list(scored.values())),
        (list(liked.values()), ranking),
        (pl.Series([[2, 4], [7]]), np.array(ranking.items)),
        (scipy.sparse.csr_array(([1, 1, 1], ([0, 0, 1], [2, 4, 7]))), np.array(ranking.items)),
    ]:
        assert metrics.precision_at_k(true, pred, 1) == 0.5
        assert metrics.recall_at_k(true, pred, 2) == 0.75
    for one in (scored["ann"], dict(scored["ann"]), [(3, 4), (7, 5)], Ranking([7, 3], [2.0, 1.0])):
        assert metrics.precision_at_k({7}, one, 1) == 1


@pytest.mark.parametrize(
    ("true", "pred", "message"),
    [
        ([[0, 1, 0, 1]], [[3, 1, 0, 2]], "not clear"),
        ([[0, 1, 0, 1]], [[3, 1]], "not clear"),
        ([{1}], [[0.2, 0.9]], "fractions"),
        ([[1, 0]], [[np.nan, 0.5]], "NaN"),
        ([[1, -2]], [[0.1, 0.5]], "at least 0"),
        ({1}, {1, 2}, "no order"),
        ({"u": {1}}, {"u": [(1, 2, 3)]}, "pairs"),
        (pd.DataFrame({"user": ["u"], "item": [1]}), {"u": [1]}, "frame"),
        (None, [1], "must hold"),
    ],
)
def test_a_ranking_with_two_readings_is_refused(true, pred, message):
    with pytest.raises(jc.InputError, match=message):
        metrics.ndcg(true, pred)


def test_minus_one_marks_the_anomalies_if_they_are_the_stranger_rows():
    detector = jc.anomaly.from_params(np.zeros(2), np.ones(2))
    for count in (6, 40):
        strange = np.arange(50) < count
        X = rng().normal(size=(50, 2)) + 9 * strange[:, None]
        select = partial(jc.anomaly.select_threshold, detector, X)
        for y in (np.where(strange, -1, 1), np.where(strange, 1, -1), strange):
            np.testing.assert_array_equal(select(y).predict(X), strange)
    for y in (np.where(strange, -1, 1), strange * 1):
        np.testing.assert_array_equal(jax.jit(select)(y).predict(X), strange)
    y = np.where(np.arange(50) < 6, -1, 1)
    assert (jc.anomaly.split(X, y).train[1] == 1).all()
    with pytest.raises(jc.InputError, match="positive=-1"):
        jc.anomaly.select_threshold(detector, np.zeros((50, 2)), y)
    with pytest.raises(jc.InputError, match="positive=-1"):
        metrics.best_f1_threshold(y, -y)


def test_two_frames_or_series_are_matched_by_their_labels():
    r, index = rng(), [f"row {i}" for i in range(20)]
    true, pred = (pd.DataFrame(r.normal(size=(20, 2)) + [0, 9], index, ["a", "b"]) for _ in "tp")
    weight = pd.Series(r.uniform(size=20), index)
    expected = peer.r2_score(true, pred, sample_weight=weight)
    close(metrics.r2(true, pred.iloc[::-1, ::-1], sample_weight=weight[::-1]), expected, 1e-12)
    for convert in (pl.from_pandas, partial(pa.Table.from_pandas, preserve_index=False)):
        close(metrics.r2(convert(true), convert(pred[["b", "a"]])), peer.r2_score(true, pred))
    close(metrics.roc_auc(true.a > 0, pred.a[::-1]), peer.roc_auc_score(true.a > 0, pred.a))
    y, p = r.integers(3, size=20) + 1, r.dirichlet(np.ones(3), 20)
    named = pd.DataFrame(p, columns=[1, 2, 3])[[3, 1, 2]]
    for table in (named, pl.from_pandas(named.rename(columns=str))):
        close(metrics.log_loss(y, table), peer.log_loss(y, p), 1e-12)
    with pytest.raises(jc.InputError, match="same names"):
        metrics.rmse(true, pred.rename(columns={"b": "c"}))
    close(
        metrics.silhouette(true, (true.a > 0)[::-1]), peer.silhouette_score(true, true.a > 0), 1e-4
    )


def test_the_silhouette_of_many_small_clusters_is_scikit_learns():
    labels = np.arange(500) % 200
    X = rng().normal(size=(200, 2))[labels] + rng(1).normal(0, 0.05, (500, 2))
    close(metrics.silhouette(X, labels), peer.silhouette_score(X, labels))


@seeds
def test_offsets_sentinels_and_narrow_integers_give_float64s_numbers(seed):
    r = rng(seed)
    noise = r.normal(size=(2, 30))
    for true, pred in [
        1.7e9 + noise,
        np.where(np.arange(30) == 0, 99999999, noise).astype(np.float32),
        r.integers(256, size=(2, 30)).astype(np.uint8),
        r.integers(-128, 128, size=(2, 30)).astype(np.int8),
        (300 * noise).astype(np.float16),
    ]:
        wide, weight = (true.astype(float), pred.astype(float)), r.integers(1, 255, 30, np.uint8)
        for ours, theirs in [
            (metrics.r2, peer.r2_score),
            (metrics.rmse, peer.root_mean_squared_error),
        ]:
            close(
                ours(true, pred, sample_weight=weight),
                theirs(*wide, sample_weight=1.0 * weight),
                1e-6,
            )
        labels = np.arange(30) % 2
        close(metrics.roc_auc(labels, pred), peer.roc_auc_score(labels, wide[1]), 1e-12)
    true, pred = r.integers(-128, 128, size=(2, 300)).astype(np.int8)
    np.testing.assert_array_equal(
        metrics.confusion_matrix(true, pred), peer.confusion_matrix(true * 1, pred * 1)
    )


def test_memory_does_not_grow_with_the_square_of_the_classes():
    true = np.arange(20_000)
    pred = np.where(true % 4, true, 0)
    tracemalloc.start()
    found = metrics.recall(true, pred, average="macro")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == 0.75 + 1 / 20_000 and peak < 2e7
    macro = partial(metrics.f1, average="macro", classes=true)
    assert planned_bytes(macro, (50_000,), (50_000,)) < 2e7
    assert planned_bytes(partial(metrics.silhouette, k=20_000), (50_000, 2), (50_000,)) < 2e8


def test_the_silhouette_of_traced_labels_asks_for_its_own_keyword():
    with pytest.raises(jc.TracingError, match="Pass k="):
        jax.eval_shape(metrics.silhouette, np.eye(4), np.arange(4) % 2)
