"""Recommenders: one large sweep of ALS, and the time to a good RMSE on MovieLens 100k."""

import numpy as np
import scipy.sparse

from benchmarks import data
from benchmarks.case import OURS, Case, Entry


def long_tailed(n_users, n_items, n_ratings):
    """About so many distinct ratings, in which a few users and items have most."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 1, n_users)
    popularity = 1 / (np.arange(n_items) + n_items / 200)
    users = np.repeat(np.arange(n_users), rng.poisson(1.1 * n_ratings * activity / activity.sum()))
    items = rng.choice(n_items, len(users), p=popularity / popularity.sum())
    users, items = np.divmod(np.unique(users * n_items + items), n_items)
    taste = np.sin(users) * np.sin(items) + np.cos(users) * np.cos(2 * items)
    return users, items, np.clip(np.round(3.5 + taste + rng.normal(0, 0.7, len(users))), 1, 5)


def one_sweep(size):
    if size != "cpu":
        return None

    def load():
        import jaxclassic as jc

        users, items, values = long_tailed(70_000, 10_000, 5_200_000)
        ratings = jc.recommend.Ratings.from_triples(users, items, values)
        matrix = scipy.sparse.csr_matrix((values.astype(np.float32), (users, items)))
        return ratings, jc.recommend.initial_factors(ratings, 64), matrix

    def peer(module, given):
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):
            module.AlternatingLeastSquares(64, iterations=1).fit(given[2], show_progress=False)

    def judge(given, factors):
        if factors is None:
            return np.nan  # implicit solves a related problem of the same cost
        ratings, rows = given[0], slice(None, None, 50)
        predicted = factors.predict(ratings.user_index[rows], ratings.item_index[rows])
        return np.sqrt(np.mean(np.square(predicted - ratings.values[rows])))

    entries = {
        OURS: Entry("jaxclassic", lambda jc, given: jc.recommend.sweep(given[1], given[0], 20.0)),
        "implicit": Entry("implicit.cpu.als", peer),
    }
    title = "One ALS sweep, 5.2 M ratings, 70,000 × 10,000, 64 factors"
    return Case(title, load, entries, "training RMSE", judge, 1.5)


def movielens(size):
    if size != "cpu":
        return None

    def load():
        table = np.loadtxt(data.outside("movielens", "ml-100k", "u.data"), int)[:, :3]
        return table[:80_000].T, table[80_000:].T  # the fifth official fold

    def ours(jc, given):
        ratings = jc.recommend.Ratings.from_triples(*given[0])
        return jc.recommend.fit(ratings, method="bayes", factors=8, draws=20)

    def peer(surprise, given):
        rows = [(*row, None) for row in given[0].T.tolist()]
        train = surprise.Dataset(surprise.Reader()).construct_trainset(rows)
        return surprise.SVD(n_epochs=50, lr_all=0.01, reg_all=0.1, random_state=0).fit(train)

    def judge(given, model):
        users, items, values = given[1]
        if hasattr(model, "draws"):
            predicted = model.predict(users, items)
        else:
            predicted = np.array([pair.est for pair in map(model.predict, users, items)])
        return np.sqrt(np.mean(np.square(predicted - values)))

    entries = {OURS: Entry("jaxclassic", ours), "Surprise, tuned SVD": Entry("surprise", peer)}
    return Case("MovieLens 100k, to an RMSE of 0.912", load, entries, "test RMSE", judge, 5)


CASES = {"als-sweep": one_sweep, "movielens": movielens}
