"""How time and memory grow with the job. These have no peers."""

import functools

from benchmarks import data
from benchmarks.case import OURS, Case, Entry
from benchmarks.cases.recommend import long_tailed
from benchmarks.cases.svm import accuracy, clusters


def tenfold(name, fit, size):
    """The entries are the same iterations on 200,000 rows and on 2,000,000."""
    if size != "cpu":
        return None

    def entry(m):
        return Entry("jaxclassic", lambda jc, given: fit(jc, given[0][:m], given[1][:m]))

    return Case(
        f"Growth of {name}, 32 features (128 bytes a row)",
        lambda: data.blobs(2_000_000, 32, 16, 0.3),
        {f"{OURS}, {m:,} rows": entry(m) for m in (200_000, 2_000_000)},
        "iterations",
        lambda _, model: model.info.n_iter,
    )


def many_ratings(size):
    def fit(jc, given):
        ratings = jc.recommend.Ratings.from_triples(*given)
        return jc.recommend.fit(ratings, ranking=False, max_iter=2)

    title = "20 million ratings, from triples through two ALS sweeps"
    load = functools.partial(long_tailed, 140_000, 27_000, 20_000_000)
    case = Case(title, load, {OURS: Entry("jaxclassic", fit)}, "ratings", lambda d, _: len(d[0]))
    return case if size == "cpu" else None


def large_svm(size):
    entries = {OURS: Entry("jaxclassic", lambda jc, given: jc.svm.fit(*given[0]))}
    load = functools.partial(clusters, 100_000, 64)
    case = Case("Gaussian SVM, 100,000 × 64", load, entries, "test accuracy", accuracy)
    return case if size == "cpu" else None


CASES = {
    "growth-kmeans": functools.partial(
        tenfold, "K-means", lambda jc, X, _: jc.kmeans.fit(X, init=X[:16], max_iter=10, tol=0)
    ),
    "growth-softmax": functools.partial(
        tenfold, "softmax", lambda jc, X, y: jc.logistic.fit(X, y, max_iter=5, tol=0)
    ),
    "growth-ratings": many_ratings,
    "growth-svm": large_svm,
}
