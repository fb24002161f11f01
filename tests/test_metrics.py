import functools

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as peer
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import metrics
from tests.helpers import close, f32, planned_bytes, rng

seeds = given(st.integers(0, 9999))


@functools.cache
def jitted(metric, **options):
    return jax.jit(functools.partial(metric, **options))


def agree(metric, expected, true, pred, weight, **options):
    close(metric(true, pred, sample_weight=weight, **options), expected, 1e-9, 1e-12)
    close(jitted(metric, **options)(true, pred, sample_weight=weight), expected, 1e-4, 1e-6)


def weights(r):
    return np.r_[1, 1, 1, r.integers(3, size=37)] / 2


@seeds
def test_regression_metrics_agree_with_scikit_learn(seed):
    r = rng(seed)
    true, pred, weight = r.normal(size=(40, 2)), r.normal(size=(40, 2)), weights(r)
    for metric, other in [
        (metrics.mean_squared_error, peer.mean_squared_error),
        (metrics.rmse, peer.root_mean_squared_error),
        (metrics.mean_absolute_error, peer.mean_absolute_error),
        (metrics.r2, peer.r2_score),
    ]:
        agree(metric, other(true, pred, sample_weight=weight), true, pred, weight)


@seeds
def test_label_metrics_agree_with_scikit_learn(seed):
    r, classes = rng(seed), (0, 1, 2)
    true, pred, weight = np.r_[0:3, r.integers(3, size=37)], r.integers(3, size=40), weights(r)
    inputs = (true, pred, weight)
    agree(metrics.accuracy, peer.accuracy_score(true, pred, sample_weight=weight), *inputs)
    table = peer.confusion_matrix(true, pred, sample_weight=weight)
    agree(metrics.confusion_matrix, table, *inputs, classes=classes)
    scores = functools.partial(
        peer.precision_recall_fscore_support, sample_weight=weight, zero_division=0
    )
    for place, metric in enumerate((metrics.precision, metrics.recall, metrics.f1)):
        agree(metric, scores(true, pred, average=None)[place][2], *inputs, positive=2)
        for average in ("macro", "micro", "weighted", None):
            expected = scores(true, pred, average=average)[place]
            agree(metric, expected, *inputs, average=average, classes=classes)
    p = r.dirichlet(np.ones(3), 40)
    agree(metrics.log_loss, peer.log_loss(true, p, sample_weight=weight), true, p, weight)


@seeds
def test_tied_scores_agree_with_scikit_learn_and_with_every_cut(seed):
    r = rng(seed)
    true, weight = np.r_[0, 1, r.integers(2, size=38)], weights(r)
    scores = r.integers(6, size=40) + 2.0 * true
    inputs, options = (true, scores, weight), {"sample_weight": weight}
    agree(metrics.roc_auc, peer.roc_auc_score(true, scores, **options), *inputs)
    agree(metrics.average_precision, peer.average_precision_score(true, scores, **options), *inputs)
    curve = metrics.precision_recall_curve(true, scores, **options)
    for ours, theirs in zip(
        curve, peer.precision_recall_curve(true, scores, **options), strict=True
    ):
        close(ours, theirs[: len(ours)][::-1])
    best = max(peer.f1_score(true, scores >= cut, **options) for cut in np.unique(scores))
    for find in (metrics.best_f1_threshold, jitted(metrics.best_f1_threshold)):
        cut, f1 = find(true, scores, **options)
        close([f1, peer.f1_score(true, scores > np.asarray(cut), **options)], best)


def test_a_column_is_a_vector_and_other_shapes_are_refused():
    y = np.arange(4.0)
    assert metrics.squared_error(y, y[:, None]) == 0
    assert metrics.squared_error(y, y + 2) == 2
    with pytest.raises(jc.InputError, match="shape"):
        metrics.rmse(y, np.ones((4, 4)))


@pytest.mark.numerical
def test_large_and_narrow_numbers_keep_their_digits():
    assert metrics.rmse(np.uint8([10]), np.uint8([200])) == 190
    assert jax.jit(metrics.rmse)(np.uint8([200]), np.uint8([10])) == 190
    assert metrics.rmse([1_700_000_000], [1_700_000_001]) == 1
    assert metrics.accuracy([7, 2**32 + 7], [7, 7]) == 0.5
    assert metrics.roc_auc([0, 0, 1, 1], f32([18, 19, 20, 21])) == 1
    close(metrics.log_loss([0, 1], f32([1, 1])), -np.log(np.finfo(f32).eps) / 2)
    assert metrics.r2([19.99] * 1000, [20] * 1000) == 0


@pytest.mark.parametrize(
    ("metric", "true", "pred", "message"),
    [
        (metrics.accuracy, ["1", "2"], [1, 2], "text"),
        (metrics.accuracy, [0, 1], [0.2, 0.9], "fractions"),
        (metrics.f1, ["ham", "spam"], ["ham", "ham"], "positive="),
        (metrics.f1, [1, 2], [1, 2], "positive="),
        (functools.partial(metrics.f1, positive="Spam"), ["ham", "spam"], ["ham", "ham"], "Spam"),
        (metrics.roc_auc, [1, 1], [0.1, 0.2], "no negative"),
        (metrics.rmse, [1, 2], [1, np.nan], "NaN.*row 1"),
        (metrics.log_loss, [0, 1], [-3.0, 2.0], "probabilities"),
        (metrics.rmse, [], [], "no rows"),
    ],
)
def test_input_that_would_give_a_plausible_number_is_refused(metric, true, pred, message):
    with pytest.raises(jc.InputError, match=message):
        metric(true, pred)


def test_bad_traced_input_gives_nan():
    assert np.isnan(jax.jit(metrics.roc_auc)(np.array([0, 1]), np.array([np.nan, 1])))
    assert np.isnan(jax.jit(metrics.f1)(np.array([0, 1, 2]), np.array([0, 1, 2])))


def test_ranked_lists():
    relevant, ranked = [{"a": 3, "b": 1}, {"c"}, set()], [["b", "x", "a"], ["y"], ["a"]]
    close(metrics.precision_at_k(relevant, ranked, 2), (1 / 2 + 0) / 2)
    close(metrics.recall_at_k(relevant, ranked, 3), (1 + 0) / 2)
    close(metrics.ndcg(relevant[0], ranked[0], 3), peer.ndcg_score([[1, 0, 3]], [[3, 2, 1]]))
    with pytest.raises(jc.InputError, match="text"):
        metrics.ndcg([7], ["7"])


def test_ranked_lists_in_pandas_are_matched_by_user_and_never_guessed_at():
    liked = pd.DataFrame({"user": ["ann", "bob", "bob"], "item": [7, 8, 9], "stars": [5, 4, 3]})
    relevant = liked.groupby("user").item.apply(list)
    assert metrics.recall_at_k(relevant, {"cy": [1], "bob": [8, 1], "ann": [7, 1]}) == 0.75
    assert metrics.recall_at_k(relevant, pd.Series({"bob": [8, 1], "ann": [7, 1]})) == 0.75
    assert metrics.recall_at_k(liked.item[1:], [8, 1]) == 0.5
    with pytest.raises(jc.InputError, match="no list for user 'bob'"):
        metrics.ndcg(relevant, {"ann": [7]})
    for gains in (liked.set_index("item").stars, pd.Series({7: 5.0, 8: 4.0})):
        for pair in ((gains, [7, 8]), ([7, 8], gains)):
            with pytest.raises(jc.InputError, match="values or as its index"):
                metrics.ndcg(*pair)


def test_silhouette_agrees_with_scikit_learn_in_bounded_memory():
    labels = np.r_[3, np.arange(2999) % 3]
    X = 1e4 + rng().normal(size=(3000, 6)) + 2 * labels[:, None]
    close(metrics.silhouette(X, labels), peer.silhouette_score(X, labels))
    traced = planned_bytes(lambda X, y: metrics.silhouette(X, y, k=4), (200_000, 6), (200_000,))
    assert traced < 100e6
