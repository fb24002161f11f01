import jax
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import jaxclassic as jc
from jaxclassic import recommend
from jaxclassic.recommend import Ratings
from jaxclassic.recommend.small_systems import solve_each
from tests.helpers import (
    assert_lowers_at_full_precision,
    close,
    compilations,
    course,
    element,
    outside,
    rng,
)

COURSE = {"biases": False, "shrinkage": 0}


def two_tastes():
    """Even users like even films. User 0 and film 0 are unrated; film 1 has a single five."""
    r, (users, items) = rng(), np.indices((120, 40))
    Y = np.clip(
        np.round(np.where(users % 2 == items % 2, 4.4, 1.8) + r.normal(0, 0.5, users.shape)), 1, 5
    )
    R = (r.random(users.shape) < 0.5) & (users > 0) & (items > 1)
    Y[1, 1], R[1, 1] = 5, True
    return Ratings.from_dense(Y, R, rows="users", item_ids=[f"f{i:02}" for i in range(40)])


RATINGS = two_tastes()


def parity(films):
    return [int(film[1:]) % 2 for film in films]


def test_course_ex8_costs_and_gradients():
    data, given = course("ex8_movies.mat"), course("ex8_movieParams.mat")
    small = Ratings.from_dense(data["Y"][:5, :4], data["R"][:5, :4])
    model = recommend.from_params(given["Theta"][:4, :3], given["X"][:5, :3], small)
    for l2, cost, movie, user in [
        (
            0.0,
            22.2246037257,
            [-2.52899165, 7.57570308, -1.89979026],
            [-10.5680202, 4.6277602, -7.1600444],
        ),
        (
            1.5,
            31.3440562443,
            [-0.95596339, 6.97535514, -0.10861109],
            [-10.1398548, 2.1013626, -6.7656363],
        ),
    ]:
        value, slope = jax.value_and_grad(recommend.loss)(model, small, l2)
        close(
            [value, *slope.factors.items[0], *slope.factors.users[0]], [cost, *movie, *user], 2e-5
        )
    assert jc.optimize.check_gradients(lambda model: recommend.loss(model, small, 1.5), model)
    ratings = Ratings.from_dense(data["Y"], data["R"])
    close(
        recommend.loss(recommend.from_params(given["Theta"], given["X"], ratings), ratings),
        27918.6401245,
        1e-5,
    )
    close(recommend.fit(ratings, factors=2, **COURSE).item_means[0], 3.8783185841, 1e-6)


@pytest.mark.parametrize(("method", "target"), [("als", 0.913), ("bayes", 0.895)])
def test_defaults_on_movielens_official_folds(method, target):
    table, errors = np.loadtxt(outside("movielens", "ml-100k", "u.data"), int)[:, :3], []
    for fold in range(5):
        held = np.arange(100_000) // 20_000 == fold
        ratings = Ratings.from_triples(*table[~held].T).including(item_ids=np.arange(1, 1683))
        users, items, values = table[held].T
        errors.append(
            jc.metrics.rmse(
                values, recommend.fit(ratings, method=method, ranking=False).predict(users, items)
            )
        )
    assert np.mean(errors) <= target


@given(
    st.lists(
        st.tuples(
            st.sampled_from([7, 2**32 + 7, -(2**62)]), st.sampled_from("ab"), st.integers(0, 5)
        ),
        min_size=2,
    )
)
def test_the_last_rating_of_a_pair_is_kept_and_zero_is_a_rating(rows):
    added = Ratings.from_triples(*zip(*rows[:1], strict=True)).add(*zip(*rows[1:], strict=True))
    for ratings in (Ratings.from_triples(*zip(*rows, strict=True)), added):
        found = list(zip(ratings.users, ratings.items, ratings.values, strict=True))
        assert found == sorted((*pair, v) for pair, v in {(u, i): v for u, i, v in rows}.items())


def test_matrices_mean_what_scipy_says_and_are_never_guessed_at():
    ratings = Ratings.from_sparse(scipy.sparse.coo_array(([4, 5, 0], ([0, 0, 2], [1, 1, 0]))))
    assert (ratings.users.tolist(), ratings.values.tolist()) == ([0, 2], [9, 0])
    with pytest.raises(jc.InputError, match="Say which are ratings"):
        Ratings.from_dense([[5, 0], [0, 3]])
    with pytest.raises(jc.InputError, match="exact id"):
        Ratings.from_triples(np.float32([2**25]), [1], [1])
    with pytest.raises(jc.InputError, match="NaN.*row 1"):
        Ratings.from_triples([1, 2], [1, 1], [1, np.nan])


def test_splits():
    users, items = np.divmod(np.arange(1, 100), 10)
    ratings = Ratings.from_triples(
        [*users, 99], [*items, 0], np.ones(100), times=rng().permutation(100)
    )
    assert [len(part) for part in ratings.split(0.25)] == [75, 25]
    assert np.bincount(ratings.split(0.6, by="user")[0].user_index).tolist() == [4] * 10 + [1]
    assert sorted(ratings.split(0.1, by="time")[1].times) == list(range(90, 100))


@pytest.mark.parametrize("method", ["als", "joint", "bayes"])
@pytest.mark.interface
def test_each_method_serves_tastes_newcomers_and_unknowns(method, tmp_path):
    jc.save(tmp_path / "model", recommend.fit(RATINGS, factors=4, method=method))
    model, mean = jc.load(tmp_path / "model"), RATINGS.values.mean()
    assert model.info.converged
    items, scores = model.recommend(2, 5)
    assert parity(items) == [0] * 5 and (np.diff(scores) <= 0).all()
    close(scores, model.predict(2, items))
    unseen = set(RATINGS.item_ids) - set(RATINGS.items[RATINGS.users == 2])
    assert sorted(model.recommend(2, 1000).items) == sorted(unseen)
    everyone = model.recommend(np.arange(120), 1)
    assert everyone.fallback.tolist() == [True] + [False] * 119
    assert "f01" not in np.concatenate(everyone.items[2::2])  # its one fan has the other taste
    assert parity(model.recommend_for({"f02": 1, "f04": 1}, 5).items) == [1] * 5
    for metric in ("distance", "cosine"):
        assert parity(model.similar("f02", 5, metric=metric).items) == [0] * 5
    found = model.predictions([0, -1, 999, 0, 2], ["f01", "f01", "f00", "new", "f02"])
    close(found.ratings[:4], [(5 + 5 * mean) / 6] * 2 + [mean] * 2)
    assert found.fallback.tolist() == [True] * 4 + [False]


@pytest.mark.interface
def test_unknown_ids_never_turn_into_others():
    model = recommend.fit(RATINGS, factors=4)
    for call, message in [
        (lambda: model.predict(["7"], ["f02"]), "another type"),
        (lambda: model.recommend(-1), "-1 is not one of the users"),
        (lambda: model.recommend_for({"f2": 5}), "'f2' is not one of the items"),
        (lambda: model.similar("f00"), "no ratings"),
        (lambda: model.predict([1, 2], ["f02"] * 3), "pairs"),
    ]:
        with pytest.raises(jc.InputError, match=message):
            call()
    assert np.isnan(model.factors.predict(np.array([-1, 120]), np.array([2, 2]))).all()


def test_als_and_the_joint_cost_reach_the_same_minimum_and_a_fold_in_is_the_users_own_solve():
    als, joint = (
        recommend.fit(RATINGS, factors=4, l2=6.0, method=m, tol=1e-6, **COURSE)
        for m in ("als", "joint")
    )
    close([joint.info.objective, recommend.loss(als, RATINGS, 6.0)], als.info.objective, 2e-4)
    model, own = recommend.fit(RATINGS, factors=4), RATINGS.users == 5
    folded = model.recommend_for(dict(zip(RATINGS.items[own], RATINGS.values[own], strict=True)))
    close(folded.scores, model.recommend(5).scores)


def long_tail():
    users = np.r_[np.zeros(5000, int), np.repeat(np.arange(1, 300), np.arange(1, 300))]
    items = np.r_[np.arange(5000), rng().integers(400, size=len(users) - 5000)]
    return Ratings.from_triples(
        users, items, 3 + np.sin(users) * np.cos(items) + rng(1).normal(0, 0.3, len(users))
    )


@pytest.mark.parametrize("k", [3, 33])
@pytest.mark.interface
def test_lists_of_any_length_get_their_ridge_solution_on_any_devices(k):
    ratings = long_tail()
    model = recommend.fit(
        ratings, factors=k, l2=15.0, shrinkage=15.0, tol=1e-5, devices=jax.devices()
    )
    factors = jax.device_get(model.factors)
    for user in (0, 1, 100, 299):
        own = ratings.users == user
        items = ratings.item_index[own]
        targets = ratings.values[own] - factors.offset - factors.item_bias[items]
        ridge = Ridge(15.0, fit_intercept=False).fit(
            np.c_[factors.items[items], np.ones(len(items))], targets
        )
        close(
            [*factors.users[user], factors.user_bias[user]],
            ridge.coef_,
            0,
            1e-5 if k == 3 else 5e-3,
        )


def test_content_is_a_ridge_with_a_free_intercept_and_without_a_penalty_the_least_norm():
    features = pd.DataFrame(rng().normal(5, 1, (41, 5)), index=["new", *RATINGS.item_ids])
    ratings = RATINGS.add([0, 0], ["f02", "f03"], [5, 2])
    for user, l2 in ((7, 3.0), (0, 0.0)):
        model, own = (
            recommend.fit_content(ratings, features, l2=l2, normalize=False),
            ratings.users == user,
        )
        X, y = features.loc[ratings.items[own]].to_numpy(), ratings.values[own]
        weights = (
            Ridge(l2).fit(X, y).coef_
            if l2
            else np.linalg.pinv(X - X.mean(0), 1e-9) @ (y - y.mean())
        )
        close(model.factors.users[user], weights, 1e-3)
        close(
            model.predict(user, "new", clip=False),
            y.mean() + (features.loc["new"] - X.mean(0)) @ weights,
            1e-3,
        )


@pytest.mark.interface
def test_item_features_follow_from_known_tastes():
    tastes = np.eye(2)[np.arange(120) % 2]
    model = recommend.fit_content(RATINGS, user_features=tastes, l2=1.0)
    assert (np.argmax(model.factors.items[2:], 1) == np.arange(38) % 2).all()


def test_a_draw_has_the_inverse_matrix_as_its_covariance():
    root = rng().normal(size=(3, 3))
    matrix, right = root @ root.T + np.eye(3), np.ones(3)
    draws = solve_each(
        jax.numpy.tile(matrix, (3, 1, 1)), jax.numpy.tile(right, (3, 1)), jax.numpy.eye(3)
    )
    spread = draws - np.linalg.solve(matrix, right)[None]
    close(spread.T @ spread, np.linalg.inv(matrix), 1e-3)


def test_bayesian_uncertainty_is_calibrated_in_any_units():
    train, test = long_tail().split()
    scaled = Ratings.from_triples(train.users, train.items, 1e3 * train.values)
    found = recommend.fit(scaled, factors=4, method="bayes", draws=60).predictions(
        test.users, test.items
    )
    errors = ((found.ratings - 1e3 * test.values) / found.std)[~found.fallback]
    close(errors.std(), 1, 0.05)
    assert np.median(found.std) < 350


@pytest.mark.interface
def test_fits_and_sweeps_compose_with_jax():
    start, penalties = recommend.initial_factors(RATINGS, 4), np.float32([3, 9, -1])
    swept = jax.jit(jax.vmap(recommend.sweep, (None, None, 0)))(start, RATINGS.arrays, penalties)
    close(swept.users[1], recommend.sweep(start, RATINGS, 9.0).users, 0, 1e-5)
    models = jax.vmap(lambda l2: recommend.fit(RATINGS, factors=4, l2=l2))(penalties)
    assert models.info.status.tolist() == [0, 0, jc.Status.BAD_SETTING]
    expected = recommend.fit(RATINGS, factors=4, l2=9.0).recommend(3).scores
    close(element(models, 1).recommend(3).scores, expected)
    with compilations() as seen:
        recommend.fit(RATINGS, factors=4, l2=2.0, key=5).recommend_for({"f02": 5})
    assert seen == []
    assert_lowers_at_full_precision(lambda l2: recommend.fit(RATINGS, factors=40, l2=l2), 1.0)


@pytest.mark.parametrize("k", [32, 64])
def test_a_million_ratings_plan_bounded_memory(k):
    users = np.r_[np.zeros(100_000, int), rng().integers(5000, size=900_000)]
    ratings = Ratings.from_triples(users, np.arange(10**6) % 100_000, np.ones(10**6))
    start = jax.eval_shape(lambda: recommend.initial_factors(ratings, k))
    program = jax.jit(recommend.sweep).lower(start, ratings.arrays, 1.0).compile()
    assert program.memory_analysis().temp_size_in_bytes < 300e6


TITLE = "Misérables, Les: 1 (1995)"


@pytest.mark.parametrize(
    ("files", "encoding", "stars"),
    [
        ({"u.data": "3\t7\t4\t99\n", "u.item": f"7|{TITLE}|01-Jan|0\n"}, "latin-1", 4),
        ({"ratings.dat": "3::7::4::99\n", "movies.dat": f"7::{TITLE}::Drama\n"}, "latin-1", 4),
        ({"ratings.dat": "3::7::4.5::99\n", "movies.dat": f"7::{TITLE}::Drama\n"}, "utf-8", 4.5),
        (
            {
                "ratings.csv": "movieId,userId,rating,timestamp\r\n7,3,4.5,99\r\n,,,\r\n",
                "movies.csv": f'movieId,title,genres\r\n7,"{TITLE}",Drama\r\n',
            },
            "utf-8-sig",
            4.5,
        ),
    ],
)
def test_each_movielens_layout(tmp_path, files, encoding, stars):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode(encoding))
    ratings, titles = jc.datasets.load_movielens(tmp_path)
    assert [*ratings.users, *ratings.items, *ratings.values, *ratings.times] == [3, 7, stars, 99]
    assert titles == {7: TITLE}


def test_a_damaged_movielens_file_is_named(tmp_path):
    (tmp_path / "u.data").write_text("3\t7\t4\t99\n3\t8\n")
    with pytest.raises(jc.InputError, match=r"u\.data.*row"):
        jc.datasets.load_movielens(tmp_path)


def test_the_courses_matrix_is_movielens_100k():
    matrix, titles = jc.datasets.load_movielens(outside("course", "ex8_movies.mat"))
    ratings, published = jc.datasets.load_movielens(outside("movielens", "ml-100k"))
    np.testing.assert_array_equal(
        [matrix.users, matrix.items, matrix.values], [ratings.users, ratings.items, ratings.values]
    )
    assert titles[543] == published[543] == "Misérables, Les (1995)"


def planted(signal, noise):
    """Rank 3 beside the biases, with a few hits and a long tail, and always of the same shapes."""
    r = rng()
    users, items = np.nonzero(r.random((500, 300)) < np.where(np.arange(300) < 30, 0.5, 0.08))
    taste = (r.normal(size=(500, 3))[users] * r.normal(size=(300, 3))[items]).sum(1) / 3**0.5
    biases = 0.4 * r.normal(size=500)[users] + 0.3 * r.normal(size=300)[items]
    values = 3 + biases + signal * taste + noise * r.normal(size=len(users))
    return Ratings.from_triples(users, items, values).split(0.2)


def error_of(model, test):
    return jc.metrics.rmse(test.values, model.predict(test.users, test.items, clip=False))


@pytest.mark.parametrize(
    ("signal", "noise", "slack"), [(0, 0.8, 1.002), (1, 1, 1.02), (1, 0.1, 1.1)]
)
def test_the_default_penalty_is_near_the_best_from_pure_noise_to_clean_ratings(
    signal, noise, slack
):
    train, test = planted(signal, noise)
    model = recommend.fit(train, ranking=False)
    others = [recommend.fit(train, l2=l2, ranking=False) for l2 in (0.3, 1, 2, 4, 8, 16, 1e4)]
    assert error_of(model, test) < slack * min(error_of(other, test) for other in others)
    # The fit ends on all the ratings, at the penalty that it reports.
    biases = np.square(model.factors.user_bias).sum() + np.square(model.factors.item_bias).sum()
    close(model.info.objective, recommend.loss(model, train, model.l2) + 5 * biases / 2)
    assert (np.diff(model.info.history) <= 1e-5 * model.info.objective).all()


def test_the_default_penalty_follows_the_ratings_units():
    train, test = planted(1, 0.3)
    usual = recommend.fit(train, ranking=False)
    for unit in (1e-3, 1e3):
        scaled = Ratings.from_triples(train.users, train.items, unit * train.values)
        model = recommend.fit(scaled, ranking=False)
        close(model.l2, unit * usual.l2, 0.01)
        close(
            model.predict(test.users, test.items) / unit,
            usual.predict(test.users, test.items),
            0,
            0.02,
        )


def test_a_long_column_of_text_ids_is_read_as_a_list_of_them_is():
    users = pd.Series(np.random.default_rng(0).integers(50, size=9000)).astype(str) + "u"
    items = np.arange(9000) % 70
    found, expected = (jc.recommend.Ratings.from_events(x, items) for x in (users, users.tolist()))
    assert found.user_ids.tolist() == expected.user_ids.tolist()
    assert (found.matrix != expected.matrix).nnz == 0
