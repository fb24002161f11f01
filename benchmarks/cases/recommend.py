"""Recommenders: sweeps of ALS, a fit of clicks, and the time to a good RMSE on MovieLens 100k."""

import dataclasses
import functools
import warnings

import numpy as np
import scipy.sparse

from benchmarks import data
from benchmarks.case import OURS, Case, Entry, for_size, torch_device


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


def clicks(n_users, n_items, n_events, n_tastes=40):
    """A log in which each user draws most events from the items of two tastes."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 1, n_users)
    users = np.repeat(np.arange(n_users), rng.poisson(n_events * activity / activity.sum()))
    popularity = 1 / (np.arange(n_items // n_tastes) + 5)
    ranks = rng.choice(len(popularity), len(users), p=popularity / popularity.sum())
    own = rng.integers(n_tastes, size=(n_users, 2))[users, rng.integers(2, size=len(users))]
    tastes = np.where(rng.random(len(users)) < 0.7, own, rng.integers(n_tastes, size=len(users)))
    return users, ranks * n_tastes + tastes


def _peer(als, matrix, factors, iterations, **options):
    """A fit by the `implicit` package, which asks for one BLAS thread beside its own."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = als.AlternatingLeastSquares(
            factors, iterations=iterations, random_state=0, **options
        )
        model.fit(matrix, show_progress=False)
    return model


def _as_peers_matrix(ratings):
    return scipy.sparse.csr_matrix(ratings.matrix, dtype=np.float32)


def ten_sweeps(size, k=16):
    def load():
        import jaxclassic as jc

        ratings = jc.recommend.Ratings.from_triples(*long_tailed(30_000, 6_000, 2_000_000))
        train, test = ratings.split(0.05)
        return train, test, _as_peers_matrix(train)

    def ours(jc, given):
        fresh = dataclasses.replace(given[0])  # without the arrays that the last fit kept
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            return jc.recommend.fit(fresh, factors=k, ranking=False, max_iter=10, tol=0)

    def judge(given, model):
        if not hasattr(model, "draws"):
            return np.nan  # implicit solves a related problem of the same cost
        test = given[1]
        return np.sqrt(np.mean(np.square(model.predict(test.users, test.items) - test.values)))

    entries = {
        OURS: Entry("jaxclassic", ours),
        "implicit": Entry("implicit.cpu.als", lambda als, given: _peer(als, given[2], k, 10)),
    }
    title = f"Ten ALS sweeps with the choice of l2, 2 M ratings, 30,000 × 6,000, {k} factors"
    return Case(title, load, entries, "test RMSE", judge, 1.5) if size == "cpu" else None


def implicit_fit(size):
    """The peer has our weights and penalty, and six sweeps. It takes ten to settle at our NDCG."""

    def load():
        import jaxclassic as jc
        from jaxclassic.recommend import implicit

        train, test = jc.recommend.Ratings.from_events(*clicks(30_000, 10_000, 2_000_000)).split()
        matrix = _as_peers_matrix(train)
        matrix.data = implicit.Confidence.of(train, implicit.CONFIDENCE).terms(matrix.data)[1]
        return train, test, matrix, implicit.usual_l2(train, implicit.CONFIDENCE)

    def judge(given, model):
        import jaxclassic as jc

        ours = hasattr(model, "draws")
        users = np.asarray(model.factors.users if ours else model.user_factors)[:3000]
        scores = users @ np.asarray(model.factors.items if ours else model.item_factors).T
        scores[given[0].matrix[:3000].nonzero()] = -np.inf
        relevant = np.split(given[1].item_index, given[1].starts[1:-1])[:3000]
        best = np.argsort(-scores, 1)[:, :10]
        return jc.metrics.ndcg([set(own.tolist()) for own in relevant], best.tolist())

    def peer(als, given):
        return _peer(als, given[2], 64, 6, regularization=given[3])

    entries = {
        OURS: Entry(
            "jaxclassic", lambda jc, given: jc.recommend.fit(dataclasses.replace(given[0]))
        ),
        "implicit": Entry("implicit.cpu.als", peer),
    }
    title = "Implicit ALS, 2 M clicks, 30,000 × 10,000, 64 factors"
    return Case(title, load, entries, "NDCG@10", judge, 1.5) if size == "cpu" else None


def one_sweep(size):
    if size != "cpu":
        return _sweep_on_a_card(*((140_000, 27_000, 20e6) if size == "card" else (500, 300, 2e4)))

    def load():
        import jaxclassic as jc

        users, items, values = long_tailed(70_000, 10_000, 5_200_000)
        ratings = jc.recommend.Ratings.from_triples(users, items, values)
        matrix = scipy.sparse.csr_matrix((values.astype(np.float32), (users, items)))
        return ratings, jc.recommend.initial_factors(ratings, 64), matrix

    def judge(given, factors):
        if not hasattr(factors, "offset"):
            return np.nan  # implicit solves a related problem of the same cost
        ratings, rows = given[0], slice(None, None, 50)
        predicted = factors.predict(ratings.user_index[rows], ratings.item_index[rows])
        return np.sqrt(np.mean(np.square(predicted - ratings.values[rows])))

    entries = {
        OURS: Entry("jaxclassic", lambda jc, given: jc.recommend.sweep(given[1], given[0], 20.0)),
        "implicit": Entry("implicit.cpu.als", lambda als, given: _peer(als, given[2], 64, 1)),
    }
    title = "One ALS sweep, 5.2 M ratings, 70,000 × 10,000, 64 factors"
    return Case(title, load, entries, "training RMSE", judge, 1.5)


def _sweep_on_a_card(n_users, n_items, n_ratings, k=64, l2=20.0):
    """scikit-learn has no such model. From NumPy, each entry must also sort the ratings."""

    def to_jax(jc, triples):
        ratings = jc.recommend.Ratings.from_triples(*triples)
        return jc.recommend.initial_factors(ratings, k), ratings

    def ours(jc, given):
        start, ratings = given if len(given) == 2 else to_jax(jc, given)
        return jc.recommend.sweep(start, ratings, l2, biases=False)

    def to_torch(torch, triples):
        users, items, values = (torch.as_tensor(x, device=torch_device(torch)) for x in triples)
        centred = (values - values.mean()).float()
        table = torch.sparse_coo_tensor(torch.stack([users, items]), centred)
        return table.to_sparse_csr(), table.t().to_sparse_csr()

    def baseline(torch, given):
        by_user, by_item = given if len(given) == 2 else to_torch(torch, given)
        users, items = (0.2 * torch.randn(n, k, device=by_user.device) for n in by_user.shape)
        items = _torch_regressions(torch, by_item, items, users, l2)
        return _torch_regressions(torch, by_user, users, items, l2).cpu(), items.cpu()

    def judge(triples, result):
        users, items, values = (part[::50] for part in triples)
        if isinstance(result, tuple):
            predicted = (result[0][users] * result[1][items]).sum(1).numpy() + triples[2].mean()
        else:  # its rows are those of the users and items that have ratings
            places = (np.cumsum(np.bincount(ids) > 0) - 1 for ids in triples[:2])
            predicted = result.predict(next(places)[users], next(places)[items])
        return np.sqrt(np.mean(np.square(predicted - values)))

    entries = {OURS: Entry("jaxclassic", ours), "PyTorch": Entry("torch", baseline)}
    return Case(
        f"One ALS sweep, {n_ratings / 1e6:g} M ratings, {n_users:,} × {n_items:,}, {k} factors",
        lambda: long_tailed(n_users, n_items, n_ratings),
        for_size("card", entries, to_jax, to_torch),
        "training RMSE",
        judge,
        work=lambda triples, _: 2 * np.array([14 * k, 8]) * len(triples[0]),
    )


def _torch_regressions(torch, ratings, own, others, l2):
    """Three steps of plain conjugate gradients for every row, which match our two."""

    def times(x):
        return torch.sparse.sampled_addmm(ratings, x, others.T, beta=0) @ others + l2 * x

    def dot(a, b):
        return (a * b).sum(1, keepdim=True).clamp(min=1e-30)

    direction = residual = ratings @ others - times(own)
    for _ in range(3):
        image, before = times(direction), dot(residual, residual)
        step = before / dot(direction, image)
        own, residual = own + step * direction, residual - step * image
        direction = residual + dot(residual, residual) / before * direction
    return own


def movielens(size):
    def load():
        table = np.loadtxt(data.outside("movielens", "ml-100k", "u.data"), int)[:, :3]
        return table[:80_000].T, table[80_000:].T  # the fifth official fold

    def ours(jc, given):
        ratings = jc.recommend.Ratings.from_triples(*given[0])
        return jc.recommend.fit(ratings, method="bayes", factors=8, draws=20, ranking=False)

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

    entries = {OURS: Entry("jaxclassic", ours)}
    if size == "cpu":
        entries["Surprise, tuned SVD"] = Entry("surprise", peer)
    return Case("MovieLens 100k, to an RMSE of 0.912", load, entries, "test RMSE", judge, 5)


CASES = {
    "als-sweep": one_sweep,
    "als-fit": ten_sweeps,
    "als-fit-wide": functools.partial(ten_sweeps, k=64),
    "implicit-fit": implicit_fit,
    "movielens": movielens,
}
