"""The default lists, which weigh what users choose, and the fit of clicks and purchases."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic import recommend
from jaxclassic.recommend import Ratings, ease
from jaxclassic.recommend.ranker import LowRank
from tests.helpers import (
    assert_lowers_at_full_precision,
    close,
    compilations,
    element,
    outside,
    rng,
)

pytestmark = pytest.mark.interface

# Users mostly choose items of their own parity. Their stars follow the item, and not their taste.
USERS, ITEMS = np.nonzero(
    rng().random((80, 40)) < np.where(np.arange(80)[:, None] % 2 == np.arange(40) % 2, 0.5, 0.03)
)
STARS = np.clip(np.round(3.4 + np.sin(ITEMS) / 2 + rng(1).normal(0, 1, len(ITEMS))), 1, 5)
RATINGS = Ratings.from_triples(USERS, ITEMS, STARS)
EVENTS = Ratings.from_events(USERS, ITEMS, rng(2).geometric(0.5, len(ITEMS)))


@pytest.fixture(scope="module")
def models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ease, "MAX_SIDE", 39)
        large = recommend.fit(RATINGS, factors=2)
    assert isinstance(large.ranker.item_model, LowRank)
    equal = Ratings.from_triples(USERS, ITEMS, np.full(len(USERS), 5))
    return {
        "stars": recommend.fit(RATINGS, factors=2),
        "large": large,
        "equal": recommend.fit(equal, factors=2, ranking=False),
        "events": recommend.fit(EVENTS),
    }


@pytest.fixture(params=["stars", "large", "equal", "events"])
def model(request, models):
    return models[request.param]


def own_parity(lists):
    return np.mean([items % 2 == user % 2 for user, items in enumerate(lists.items)])


def history(ratings, user):
    own = ratings.users == user
    return dict(zip(ratings.items[own].tolist(), ratings.values[own], strict=True))


def test_lists_follow_choices_for_old_users_and_new_and_survive_saving(model, tmp_path):
    jc.save(tmp_path / "model", model)
    lists = jc.load(tmp_path / "model").recommend(np.arange(80), 3)
    assert own_parity(lists) > 0.95
    for user in (0, 7):
        new = model.recommend_for(history(model.ratings, user), 3)
        assert new.items.tolist() == lists.items[user].tolist()
        close(new.scores, lists.scores[user], 0.02)
        close(lists.ratings[user], model.predict(user, new.items))
        assert (np.diff(new.scores) <= 0).all()
    assert (model.recommend_for({1: 5, 3: 5}, 5).items % 2 == 1).all()
    assert model.recommend_for({}).fallback and not new.fallback


def test_a_list_by_rating_is_the_order_of_predict_as_it_is_without_a_ranker(models):
    model, plain = models["stars"], recommend.fit(RATINGS, factors=2, ranking=False)
    unseen = np.setdiff1d(np.arange(40), list(history(RATINGS, 3)))
    expected = unseen[np.argsort(-model.predict(3, unseen, clip=False))[:10]].tolist()
    assert model.recommend(3, by="rating").items.tolist() == expected
    assert plain.recommend(3).items.tolist() == expected and plain.ranker is None
    assert own_parity(plain.recommend(np.arange(80), 3)) < 0.6


@pytest.mark.parametrize("name", ["stars", "large"])
@pytest.mark.parametrize("stars", [1, 2])
def test_low_ratings_steer_away(models, name, stars):
    assert (models[name].recommend_for({0: stars, 2: stars}, 5).items % 2 == 1).all()
    mixed = models[name].recommend_for({0: stars, 2: stars, 4: stars, 1: 5}, 10)
    assert (mixed.items % 2 == 1).all()


def test_a_low_rating_steers_away_though_the_model_has_seen_only_high_ones():
    model = recommend.fit(Ratings.from_triples(USERS, ITEMS, 4 + (STARS > 3)), factors=2)
    assert (model.recommend_for({0: 4, 2: 4}, 5).items % 2 == 0).all()
    assert (model.recommend_for({0: 1, 2: 1}, 5).items % 2 == 1).all()


def test_where_choices_tie_ratings_decide():
    Y = np.clip(np.round(3 + np.outer(rng().normal(size=12), rng(1).normal(size=8))), 1, 5)
    model = recommend.fit(Ratings.from_dense(Y, rows="users"), factors=1, l2=0.1)
    usual, by_rating = (model.recommend_for({0: 5, 1: 2}, by=by) for by in ("relevance", "rating"))
    np.testing.assert_array_equal(usual, by_rating)


def test_among_and_exclude_only_take_items_out_of_the_whole_list(model):
    @given(st.sets(st.integers(0, 39)), st.sets(st.integers(0, 39)), st.integers(0, 79))
    def check(among, exclude, user):
        whole = model.recommend(user, 40).items.tolist()
        assert set(whole) == set(range(40)) - set(history(RATINGS, user))
        found = model.recommend([user], 5, among=among, exclude=iter(exclude), reasons=1).items[0]
        assert found.tolist() == [item for item in whole if item in among - exclude][:5]

    check()


def test_reasons_are_the_users_own_items_that_are_like_the_entry(model):
    found = model.recommend_for({0: 5, 2: 5, 1: 5, 3: 5}, 8, reasons=2)
    assert [reasons[0] % 2 for reasons in found.reasons] == (found.items % 2).tolist()
    assert set(np.concatenate(found.reasons).tolist()) <= {0, 1, 2, 3}
    assert max(map(len, found.reasons)) == 2 and model.recommend(0).reasons is None


def test_the_reason_in_a_list_by_rating_is_the_rating_whose_loss_would_cost_most():
    ratings = Ratings.from_dense(np.full((4, 1), 3) + np.arange(4)[:, None] / 9)
    model = recommend.from_params([[0, 0]], [[1, 0], [0, 1], [1, 0.2], [0.2, 1]], ratings, l2=1)
    found = model.recommend_for({0: 3.2, 1: 3.1}, reasons=1)
    assert (found.items.tolist(), np.ravel(found.reasons).tolist()) == ([2, 3], [0, 1])


@pytest.mark.parametrize("transposed", [False, True])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(transposed):
    ratings = Ratings.from_triples(*((ITEMS, USERS) if transposed else (USERS, ITEMS)), STARS)
    model, X = ease.Ease.of(ratings, ratings.values), ratings.matrix.toarray()
    assert model.inverse.shape == (40, 40)
    activity = (X > 0).sum(1) / (X > 0).sum(1).mean()
    X *= activity[:, None] ** (-ease._USER_DISCOUNT / 2)
    others, penalties = X[:, 1:], np.diag(model.input_scale[1:].astype(float) ** -2)
    expected = np.linalg.solve(others.T @ others + penalties, others.T @ X[:, 0])
    expected *= (ratings.item_counts[0] + 1) ** -ease._ITEM_DISCOUNT
    each_item = scipy.sparse.csr_array(np.eye(X.shape[1])[1:])
    close(model.scores(ratings, each_item)[:, 0], expected, 1e-3, 1e-6)
    own = np.arange(1, X.shape[1])
    close(model.contributions(ratings, own, np.ones(len(own)), np.array([0]))[0], expected, 0, 1e-5)


def test_the_implicit_fit_minimises_the_weighted_cost_of_every_cell_on_any_devices():
    model = recommend.fit(EVENTS, factors=3, l2=2.0, confidence=5, tol=1e-6, devices=jax.devices())
    counts = EVENTS.matrix.toarray()
    weights = 1 + 5 * np.log2(1 + counts / np.median(EVENTS.values))
    users, items = (np.asarray(x, float) for x in (model.factors.users, model.factors.items))
    errors = users @ items.T - (counts > 0)
    cost = (weights * errors**2).sum() / 2 + (users**2).sum() + (items**2).sum()
    close([model.info.objective, recommend.loss(model, EVENTS, 2.0)], cost)
    close((weights * errors) @ items, -2 * users, 0, 1e-3)
    close((weights * errors).T @ users, -2 * items, 0, 0.1)
    assert (np.diff(model.info.history) <= 1e-6 * cost).all()


def test_fits_with_their_lists_compose_with_jax(models):
    fits = jax.jit(jax.vmap(lambda l2: recommend.fit(EVENTS, l2=l2)))(
        np.float32([models["events"].l2, -1])
    )
    assert fits.info.status.tolist() == [0, jc.Status.BAD_SETTING]
    close(element(fits, 0).recommend(3).scores, models["events"].recommend(3).scores, 1e-3)
    assert_lowers_at_full_precision(lambda l2: recommend.fit(EVENTS, l2=l2), 1.0)
    with compilations() as seen:
        recommend.fit(EVENTS, l2=9.0, confidence=1).recommend_for([1, 1, 3], reasons=2)
        other = recommend.fit(RATINGS, factors=2, l2=3.0)
    assert seen == []
    assert jax.tree.structure(other) == jax.tree.structure(models["stars"])


@given(st.lists(st.tuples(st.sampled_from([7, 2**62]), st.sampled_from("abc")), min_size=2))
def test_events_are_counted(rows):
    added = Ratings.from_events(*zip(*rows[:1], strict=True)).add(*zip(*rows[1:], strict=True))
    timed = Ratings.from_events(*zip(*rows, strict=True), times=range(len(rows)))
    for events in (added, timed):
        found = list(zip(events.users, events.items, events.values, strict=True))
        assert events.events and found == [(*pair, rows.count(pair)) for pair in sorted(set(rows))]
    assert timed.times.max() == len(rows) - 1


def test_a_new_users_events_may_be_a_list_a_column_or_counts():
    events = Ratings.from_events(USERS, [f"sku{item:02}" for item in ITEMS], EVENTS.values)
    model, log = recommend.fit(events), pd.Series(["sku01", "sku03", "sku01"])
    expected = model.recommend_for({"sku03": 1, "sku01": 2})
    for events in (log.tolist(), log, log.value_counts()):
        np.testing.assert_array_equal(model.recommend_for(events), expected)
    assert model.recommend_for([], 1).items[0] == f"sku{np.bincount(ITEMS).argmax():02}"


def test_equal_ratings_keep_their_value_and_compare_items_by_who_chose_them(models):
    model, chosen = models["equal"], RATINGS.matrix.toarray() > 0
    assert own_parity(model.recommend(np.arange(80), 3, by="rating")) > 0.95
    assert model.predict(0, [1, 2]).tolist() == [5, 5]
    items, distances = model.similar(0, 3)
    close(distances**2, (chosen[:, items] ^ chosen[:, :1]).sum(0))
    assert (model.similar(0, 5, metric="cosine").items % 2 == 0).all()


def test_bad_requests_name_their_cause(models):
    stars, events = models["stars"], models["events"]
    for call, message in [
        (lambda: stars.recommend(0, by="stars"), "by must be one of"),
        (lambda: stars.recommend(0, among=[1, 99]), "99 is not one of the items.*among"),
        (lambda: stars.recommend(0, exclude="1"), "another type"),
        (lambda: stars.recommend(0, among=np.arange(40) > 5), "not a mask"),
        (lambda: stars.recommend_for([1, 2]), "dict from item to rating"),
        (lambda: events.recommend_for({1: -1}), "negative"),
        (lambda: events.recommend_for(pd.Series([1, 2])), "Both the index and the values"),
        (lambda: Ratings.from_events([1, 2], [1, 1], [1, 0]), "positive, and row 1"),
        (lambda: RATINGS.add([1], [1]), "need values"),
        (lambda: recommend.fit(RATINGS, confidence=2), "does not use confidence"),
        (lambda: recommend.fit(dataclasses.replace(EVENTS, values=STARS - 3)), "negative"),
    ]:
        with pytest.raises(jc.InputError, match=message):
            call()


@pytest.mark.parametrize("name", ["recommender_0_3_0", "format_2_rankers"])
def test_saved_recommenders_give_the_lists_that_they_gave(name):
    saved = jc.load(Path(__file__).parent / "core" / "saved" / f"{name}.safetensors")
    assert saved["lists"]
    for model, method, argument, items, scores in saved["lists"]:
        found = getattr(model, method)(argument, len(items))
        assert found.items.tolist() == items.tolist()
        close(found.scores, scores)


@pytest.mark.parametrize(("folder", "target"), [("ml-100k", 0.37), ("ml-latest-small", 0.31)])
def test_default_lists_on_movielens(folder, target):
    ratings, titles = jc.datasets.load_movielens(outside("movielens", folder))
    train, test = ratings.split(0.2)
    model, liked = recommend.fit(train), test.values >= 4
    relevant = pd.Series(test.items[liked]).groupby(test.users[liked]).agg(set)
    assert jc.metrics.ndcg(relevant.tolist(), model.recommend(relevant.index)) >= target

    def list_for(*names):
        films = [min(film for film in titles if titles[film].startswith(name)) for name in names]
        return set(model.recommend_for(dict.fromkeys(films, 5)).items)

    westerns = list_for("Unforgiven", "Tombstone", "Good, ")
    assert len(westerns & list_for("Sound of Music", "My Fair Lady", "Singin' in the Rain")) <= 3
