"""`fit`: the host boundary, and the plans that the driver runs."""

import dataclasses
import functools
from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.rows import Rows
from jaxclassic._data.shards import Devices
from jaxclassic._exec import driver, loop
from jaxclassic._exec.checkpoints import Place
from jaxclassic._exec.plan import Plan
from jaxclassic._linalg import implicit
from jaxclassic.optimize.problem import flatten
from jaxclassic.optimize.solvers import Lbfgs
from jaxclassic.recommend.als import BIAS_L2, Alternating, random_factors
from jaxclassic.recommend.factors import Factors, Prior, RatingArrays
from jaxclassic.recommend.gibbs import Gibbs
from jaxclassic.recommend.joint import Joint
from jaxclassic.recommend.model import Recommender, triples
from jaxclassic.recommend.ratings import Ratings, require_ratings

# Of the largest singular value that noise alone gives the ratings. Chosen on validation splits.
_USUAL_L2_SHARE = 0.85
_MAX_KEPT_DRAWS, _MAX_KEPT_CELLS = 100, 2**26


def fit(
    ratings: Ratings,
    *,
    factors: int = 16,
    l2: settings.Scalar | None = None,
    method: Literal["als", "joint", "bayes"] = "als",
    biases: bool = True,
    normalize: bool = True,
    shrinkage: float = BIAS_L2,
    draws: int | None = None,
    key: settings.Key = 0,
    max_iter: int | None = None,
    tol: settings.Scalar | None = None,
    progress: bool = False,
    checkpoint: Place = None,
    devices: Devices = None,
) -> Recommender:
    """Learn factors for the users and the items. `biases=False, shrinkage=0` is the course's model.

    Args:
        l2: by default, set from the ratings' spread and from how many a user and an item have.
        method: "als" is quick. "bayes" is the most accurate, learns its penalties, and gives
            uncertainties. "joint" minimises the cost of "als" over all factors at once, by L-BFGS.
        biases: whether to learn a bias for each user and item. If not, an item's is its mean.
        normalize: whether to subtract the means first.
        shrinkage: a mean or a bias is taken as if it had this many more ratings at the global
            mean, so that one five-star rating does not make the best film.
        draws: the sweeps of "bayes", 200 by default.

    >>> import numpy as np, jaxclassic as jc
    >>> Y = [[5, 5, 1, 1], [5, np.nan, 1, 1], [1, 1, 5, 5], [1, np.nan, 5, 4]]
    >>> films = ["Amour", "Brief Encounter", "Commando", "Die Hard"]
    >>> ratings = jc.recommend.Ratings.from_dense(Y, item_ids=films)
    >>> model = jc.recommend.fit(ratings, factors=2, l2=0.5)
    >>> model.recommend(1, 1).items.tolist(), model.recommend_for({"Commando": 5}, 1).items.tolist()
    (['Brief Encounter'], ['Die Hard'])
    """
    settings.choice("method", method, ("als", "joint", "bayes"))
    k, key = settings.count("factors", factors), settings.random_key(key)
    n_owners = len(require_ratings(ratings).user_ids) + len(ratings.item_ids)
    hardware.require_memory(40 * n_owners * k, f"{k} factors", "Use fewer.")
    means, bias_l2 = (
        item_means(ratings, shrinkage, normalize),
        settings.number("shrinkage", shrinkage),
    )
    start = _Start(
        key,
        means.astype(working_dtype()),
        np.asarray(normalize * ratings.values.mean(), working_dtype()),
        k,
        biases,
    )
    given = {"l2": l2, "max_iter": max_iter, "tol": tol} if method == "bayes" else {"draws": draws}
    for name in (name for name, value in given.items() if value is not None):
        raise InputError(f"method={method!r} does not use {name}. Drop it.")
    l2 = settings.number("l2", _usual_l2(ratings) if l2 is None else l2)
    tol = settings.number("tol", (1e-4 if method == "als" else 1e-5) if tol is None else tol)
    max_iter = settings.count("max_iter", 2000 if max_iter is None else max_iter)
    solver: Any
    if method == "joint":
        data, solver = (
            triples(ratings.user_index, ratings.item_index, ratings.values, devices),
            Lbfgs(tol),
        )
        plan: _Plan = _JointPlan(solver, start, ratings.arrays, l2, bias_l2, max_iter=max_iter)
    else:
        # Every device holds the lists, and solves its share of the users.
        data = read_rows(np.zeros((1, 1)), devices=devices)
        solver = Alternating(ratings.arrays, l2, bias_l2, tol, biases)
        if method == "bayes":
            max_iter = settings.count("draws", 200 if draws is None else draws, low=2)
            room = max(10, _MAX_KEPT_CELLS // (n_owners * (k + 1)))
            solver = Gibbs(
                ratings.arrays,
                key,
                biases,
                max_iter,
                min(_MAX_KEPT_DRAWS, room, max_iter - max_iter // 10),
            )
        plan = _Plan(solver, start, None, l2, bias_l2, max_iter=max_iter)
    return dataclasses.replace(driver.run(plan, data, progress, checkpoint), ratings=ratings)


def item_means(ratings: Ratings, shrinkage: float, normalize: bool) -> NDArray[np.float64]:
    """Each item's mean rating, shrunk towards the global mean, which an unrated item gets."""
    extra, mean = float(settings.number("shrinkage", shrinkage)), ratings.values.mean()
    total = functools.partial(np.bincount, ratings.item_index, minlength=len(ratings.item_ids))
    return normalize * (mean + total(ratings.values - mean) / np.maximum(total() + extra, 1))


def _usual_l2(ratings: Ratings) -> float:
    """The penalty is a threshold on singular values, so it is set where those of noise end."""
    sides = (ratings.user_index, ratings.item_index)
    reach = sum(np.sqrt(len(ratings) / np.count_nonzero(np.bincount(side))) for side in sides)
    return float(_USUAL_L2_SHARE * (ratings.values.std() or 1) * reach)


@pytree
class _Start:
    key: Array
    means: Any
    offset: Any
    k: int = static()
    biases: bool = static()

    def factors(self, arrays: RatingArrays) -> Factors:
        drawn = random_factors(arrays, self.key, self.k)
        return dataclasses.replace(drawn, item_bias=self.means - self.offset, offset=self.offset)


@pytree
class _Plan(Plan):
    solver: Any
    start: _Start
    arrays: Any  # unless the solver has them
    l2: Float[Array, ""]
    bias_l2: Float[Array, ""]

    def runs_apart(self, rows: Rows) -> bool:
        return True

    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        return None, take(self.start.factors(self.solver.arrays), None)

    def finish(self, rows: Rows, _: None, runs: loop.Run) -> Recommender:
        run = take(runs, 0)
        if isinstance(self.solver, Gibbs):
            draws, prior, noise = run.state.kept
        else:
            found = self._factors(run.state), Prior.plain(self.start.k, self.l2, self.bias_l2)
            (draws, prior), noise = take(found, None), None
        model = Recommender(draws, prior, self.start.means, noise, run.info(), self.start.biases)
        return implicit.no_derivative(
            model, self, "A recommender's fit, which has no unique optimum,"
        )

    def _factors(self, state: Any) -> Factors:
        return state.factors


@pytree
class _JointPlan(_Plan):
    def prepare(self, rows: Rows) -> tuple[Any, Any]:
        start = self.start.factors(self.arrays)
        problem = Joint.of(start, self.arrays, self.l2, self.bias_l2, self.start.biases)
        return None, take((problem, 0 * flatten(start)), None)

    def _factors(self, state: Any) -> Factors:
        return state.problem.params(state.theta)
