"""Whatever has a label is matched by it, and never read by position."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats

import jaxclassic as jc
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.class_weights import read_class_weights
from jaxclassic._data.frames import align_rows
from jaxclassic._data.labels import Labels, find_classes
from jaxclassic._data.user_input import read_arrays
from jaxclassic.online.batch import read_batch
from jaxclassic.recommend import Ratings
from tests.helpers import close, rng

pytestmark = pytest.mark.interface

X = pd.DataFrame(rng().normal(size=(30, 2)), [f"r{i}" for i in range(30)], ["a", "b"])
Y = 2 * X.a - X.b


def test_targets_and_weights_in_another_order_follow_their_index():
    weight = pd.Series(np.arange(30) > 0, X.index, float)
    spoiled = Y.mask(weight == 0, 1e3).sample(frac=1, random_state=0)
    for fit in (jc.linear.fit, jc.features.chain(jc.features.standardize, jc.linear.fit)):
        close(fit(X, spoiled, sample_weight=weight[::-1]).predict(X), Y, 0, 1e-4)
    assert jc.linear.loss(jc.linear.from_params([2, -1]), X, Y[::-1]) < 1e-10
    data, _ = find_classes((Y > 0)[::-1], read_rows(X), None)
    assert data.rows.y[:30].tolist() == (Y > 0).tolist()


def test_several_targets_are_matched_by_name(tmp_path):
    targets = pd.DataFrame({"up": Y, "down": 100 - Y})
    jc.save(tmp_path / "model", jc.linear.fit(X, targets[::-1]))
    assert jc.linear.loss(jc.load(tmp_path / "model"), X, targets[["down", "up"]]) < 1e-8


def test_given_points_and_weights_are_matched_by_name():
    swapped = X[["b", "a"]]
    close(jc.linear.from_params(pd.Series({"b": -1, "a": 2})).predict(X), Y, 0, 1e-5)
    assert jc.kmeans.from_params(swapped[:3]).predict(X[:3]).tolist() == [0, 1, 2]
    assert jc.kmeans.fit(X[:3], init=swapped[:3]).predict(X[:3]).tolist() == [0, 1, 2]
    near = jc.features.landmarks(X, swapped[:3], whiten=False)
    close(near.landmarks, X[:3], 0, 1e-6)
    detector = jc.anomaly.from_params(swapped.mean(), X.cov())
    expected = scipy.stats.multivariate_normal(X.mean(), X.cov()).logpdf(X)
    close(detector.log_density(X), expected, 1e-5)


@pytest.mark.parametrize(
    "step", [jc.features.standardize, functools.partial(jc.features.root, only="a")]
)
def test_an_inverse_transform_reads_a_frame_by_name(step):
    fitted = step(X)
    Z = pd.DataFrame(fitted.transform(X), columns=["a", "b"])
    for given in (Z[["b", "a"]], Z.add_prefix("scaled ")):
        close(fitted.inverse_transform(given), X, 0, 1e-5)


def test_a_user_loss_and_an_online_update_match_rows_too():
    assert read_arrays((X, X.a[::-1])).rows.X[1][:30].tolist() == np.float32(X.a).tolist()
    batch = read_batch(X, None, 2, ("a", "b"), Y[::-1], 1)
    close(batch.y[0, :30, 0], Y, 1e-6)


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        ([5, 3, 4], [3, 4, 5], [20, 30, 10]),
        ([0, 1, 2], [7, 1, 9], [10, 20, 30]),
        ([2, 2, 0], [0, 1, 2], [10, 20, 30]),
        ([4, 4, 5], [4, 4, 5], [10, 20, 30]),
        (["x", "y", "z"], [3, 4, 5], [10, 20, 30]),
        ([(1, "b"), (1, "a"), (2, "a")], [(1, "a"), (1, "b"), (2, "a")], [20, 10, 30]),
        ([4, 5, 6], [3, 4, 5], "only some labels"),
        ([4, 5, 4], [4, 4, 5], "repeated"),
    ],
)
def test_rows_are_matched_kept_in_place_or_refused(own, other, expected):
    values, index = pd.Series([10, 20, 30], pd.Index(own)), pd.Index(other)
    if isinstance(expected, str):
        with pytest.raises(jc.InputError, match=expected):
            align_rows(values, index, "y")
    else:
        assert align_rows(values, index, "y").tolist() == expected


def test_matching_with_a_default_index_says_so():
    with pytest.warns(jc.DataWarning, match="matched by label"):
        assert align_rows(pd.Series([5, 6], [1, 0]), pd.RangeIndex(2), "y").tolist() == [6, 5]


def test_class_weights_go_by_label():
    y = ["b", "c", "c", "c", "a", "a"]
    counts = [
        pd.Series(y).value_counts(),
        pd.Series(pd.Categorical(y, list("abcd"))).value_counts(),
        pd.DataFrame({"y": y}).value_counts(),
        pd.Series(y).value_counts().reset_index(),
        pl.Series(y).value_counts(sort=True),
        pa.array(y).value_counts(),
        pd.Series([2, 1, 3]),
        pl.Series([2, 1, 3]),
    ]
    for weights in counts:
        assert read_class_weights(weights, Labels.of(np.unique(y))).factors.tolist() == [2, 1, 3]
    numbered = Labels.of(np.arange(2))
    assert read_class_weights(pd.Series([9, 4], [1, 0]), numbered).factors.tolist() == [4, 9]
    with pytest.raises(jc.InputError, match=r"names \['yes'\]"):
        read_class_weights(pd.Series({"yes": 2}), numbered)


def test_bins_are_classes_named_by_their_intervals():
    _, labels = find_classes(pd.cut(Y, [-9, 0, 9]), read_rows(X), None)
    assert labels.values == ("(-9, 0]", "(0, 9]")


@pytest.mark.parametrize("fit", [jc.logistic.fit, jc.svm.fit, jc.mlp.fit_classifier])
def test_a_class_for_nearly_every_row_is_a_regression_target(fit):
    prices = rng().lognormal(12, 0.4, 1500)
    for y in (prices.round(), prices[:40].round(), prices.round(-2), np.arange(99).astype(str)):
        with pytest.raises(jc.InputError, match="regression target"):
            fit(np.zeros((len(y), 1)), y)


def test_tiny_and_many_class_data_sets_are_classes():
    for y, n_classes in [
        ([100, 5000, 90_000], None),
        (list("abcdefghijklmnopqrstuvwxyz"), None),
        (np.arange(1000) // 2 * 977, None),
        (rng().zipf(1.5, 3000).astype(str), None),
        (np.arange(200), 200),
    ]:
        assert len(find_classes(y, read_rows(np.zeros((len(y), 1))), n_classes)[1]) == len(set(y))


LONG = {"userId": [30, 30, 10, 20], "movieId": [7, 5, 5, 9], "rating": [1.0, 2, 3, 4]}


def triples(ratings):
    return sorted(zip(ratings.users, ratings.items, ratings.values, strict=True))


def test_a_pivot_table_keeps_its_ids():
    by_user = pd.DataFrame(LONG).pivot(index="userId", columns="movieId", values="rating")
    tables = [
        by_user,
        by_user.T[::-1],
        by_user.reset_index(),
        by_user.astype("Float64"),
        pd.DataFrame(LONG).pivot_table(index="userId", columns="movieId"),
        pl.DataFrame(LONG).pivot("movieId", index="userId"),
        pl.DataFrame(LONG).pivot("userId", index="movieId").to_arrow(),
    ]
    expected = sorted(zip(*LONG.values(), strict=True))
    for table in tables:
        assert triples(Ratings.from_dense(table)) == expected
    mask = by_user.notna().iloc[::-1, ::-1]
    assert triples(Ratings.from_dense(by_user.fillna(0), mask)) == expected
    assert Ratings.from_dense(by_user, rows="items").item_ids.tolist() == [10, 20, 30]


def test_columns_of_ratings_are_matched_and_their_times_share_a_unit():
    long = pd.DataFrame(LONG, index=list("wxyz"))
    matched = Ratings.from_triples(long.userId, long.movieId[::-1], long.rating[::-1])
    assert triples(matched) == sorted(zip(*LONG.values(), strict=True))
    noon = pd.Series(pd.to_datetime(["2024-05-01 12:00Z"]))
    ratings = Ratings.from_triples([1], [1], [5], times=noon.dt.as_unit("s"))
    earlier = (noon - pd.Timedelta("1h")).dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")
    for times in (earlier, pl.Series(earlier), earlier.tolist()):
        assert ratings.add([1], [1], [2], times=times).values.tolist() == [5]


def test_content_features_go_with_their_ids():
    ratings = Ratings.from_triples(*LONG.values())
    fit = functools.partial(jc.recommend.fit_content, ratings)
    expected = fit({5: [0.0], 7: [1.0], 9: [3.0]}).predict(30, [5, 7, 9])
    table = {"movieId": [9, 5, 7], "romance": [3.0, 0, 1]}
    for model in (
        fit(pd.DataFrame(table).set_index("movieId")),
        fit(pd.DataFrame(table)),
        fit(pl.DataFrame(table)),
        fit(pa.table(table).rename_columns(["code", "romance"]), ids="code"),
    ):
        close(model.predict(30, [5, 7, 9]), expected)
    liked = model.recommend_for(pl.DataFrame({"movieId": [9], "rating": [4]}))
    close(liked.scores, model.recommend_for({9: 4}).scores)


@pytest.mark.parametrize("separator", ["\t", ",", "::"])
@pytest.mark.parametrize("line", [0, 1])
@pytest.mark.parametrize(
    ("place", "name"), [*enumerate(["userId", "movieId", "rating", "timestamp"])]
)
def test_an_empty_cell_in_a_ratings_file_is_named(tmp_path, separator, line, place, name):
    rows = [["1", "20", "3", "400"], ["5", "60", "2", "800"]]
    rows[line][place] = ""
    (tmp_path / "u.data").write_text("\n".join(map(separator.join, rows)))
    with pytest.raises(jc.InputError, match=f"the {name} in line {line + 1} is empty"):
        jc.datasets.load_movielens(tmp_path)


def test_class_weights_may_name_a_class_that_a_fold_lacks():
    labels, y = Labels.of(np.array(["a", "b"])), pd.Series(["a", "b", "rare"])
    assert read_class_weights({"b": 2, "rare": 9}, labels, y).factors.tolist() == [1, 2]
    assert read_class_weights({"a": 3, "b": 2, "rare": 9}, labels).factors.tolist() == [3, 2]
    with pytest.raises(jc.InputError, match=r"names \['rar'\]"):
        read_class_weights({"b": 2, "rar": 9}, labels, y)


@pytest.mark.parametrize(("user", "item"), [("customer_id", "sku"), ("who", "movieId")])
def test_the_names_in_a_pivot_table_say_which_side_has_the_users(user, item):
    long = pd.DataFrame({user: ["ann", "bo"], item: [7, 9], "stars": [5.0, 1.0]})
    wide = long.pivot(index=user, columns=item, values="stars")
    for table in (wide, wide.T):
        assert jc.recommend.Ratings.from_dense(table).user_ids.tolist() == ["ann", "bo"]


def test_given_factors_and_means_go_by_the_ids_in_their_index():
    ratings = jc.recommend.Ratings.from_triples(["ann", "bo"], [7, 9], [1, 5])
    users = pd.DataFrame({"romance": [2.0, 1.0]}, index=["bo", "ann"])
    items = pd.DataFrame({"romance": [0.5, 1.0]}, index=[9, 7])
    model = jc.recommend.from_params(users, items, ratings, item_means=pd.Series({9: 3.0, 7: 1.0}))
    assert model.predict(["ann", "bo", "bo"], [7, 7, 9]).tolist() == [2, 3, 4]


def test_a_kernel_matches_two_rows_by_their_names():
    row = pd.Series({"a": 1.0, "b": 10.0})
    assert jc.kernels.Linear()(row, row[::-1]) == 101


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.kernels.Linear()([[1, 2], [3]], [[1, 2]]), "differ in length"),
        (lambda: jc.online.logistic.init(2, [[1, 2], [3]]), "rows of classes differ"),
        (lambda: jc.diagnose.cross_validate(jc.linear.fit, [[1], [2, 3]], [1, 2]), "X differ"),
        (lambda: jc.linear.fit(lambda path: [], [1, 2]), "no arguments.*'path'"),
    ],
)
def test_ragged_lists_and_functions_that_need_arguments_are_named(call, message):
    with pytest.raises(jc.InputError, match=message):
        call()


def test_values_looked_up_by_class_stay_in_the_order_of_the_rows():
    y = pd.Series([1, 0, 0, 1], index=[7, 1, 0, 4])
    weight = pd.Series({0: 1.0, 1: 3.0})[y]
    assert jc.metrics.accuracy(y, [1, 1, 1, 1], sample_weight=weight) == 0.75
