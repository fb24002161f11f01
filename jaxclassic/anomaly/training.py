"""`fit`: the host boundary, and a threshold that holds on fresh rows."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware, processes
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import Features
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import read_rows
from jaxclassic._data.origin import Origin
from jaxclassic._data.rows import Block, Rows
from jaxclassic._data.shards import Devices
from jaxclassic._exec import batching, driver, loop
from jaxclassic._exec.driver import direct_info
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._linalg import implicit
from jaxclassic.anomaly.density import Density
from jaxclassic.anomaly.folds import N_FOLDS, Folds, tempered
from jaxclassic.anomaly.gaussian import Fitted, fit_gaussian
from jaxclassic.anomaly.mixture import Em, Mixture
from jaxclassic.anomaly.model import Detector
from jaxclassic.anomaly.screening import (
    ONE_MODE,
    SEVERAL_MODES,
    Screened,
    read_limit,
    screen_rows,
    second_cut,
    trimmed_share,
)
from jaxclassic.anomaly.tail import upper_quantile
from jaxclassic.anomaly.valley import NO_CUT
from jaxclassic.kmeans.seeding import plus_plus

_RESTARTS = 3
_TRIMMED_STEPS, _REFIT_STEPS = 3, 20  # of EM, from its optimum with the outliers
# With this many rows for each parameter of a score, training rows score as fresh ones do.
_AMPLE_ROWS = 1000


@processes.collective
def fit(
    X: Features,
    *,
    covariance: Literal["full", "diagonal"] = "full",
    shrinkage: settings.Scalar | None = None,
    false_alarm_rate: settings.Scalar = 0.001,
    max_contamination: settings.Scalar | None = None,
    components: int = 1,
    sample_weight: ArrayLike | None = None,
    key: settings.Key = 0,
    max_iter: int = 1000,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> Detector:
    """Fit a Gaussian, or a mixture, to rows that are mostly normal.

    Rows that lie far out and apart from the rest are set aside, so that they move neither the model
    nor its threshold. A heavy tail is kept. No column's units matter, and breaking an exact
    relation is an anomaly.

    Args:
        X: the rows, which may be beyond memory.
        covariance: "full", or "diagonal" for the per-feature Gaussian.
        shrinkage: the share by which the correlations are shrunk towards 0. By default it goes by
            the rows for each feature. A mostly quiet column (a flag, a count of errors) is widened
            too, to hide no other fault. 0 is the plain maximum-likelihood estimate from every row.
        false_alarm_rate: the share of fresh normal rows to flag. It is measured on rows that a fit
            has not seen, and not assumed Gaussian. It is a guess below about 5 / rows.
        max_contamination: the greatest share of the rows to set aside, up to 0.3. A larger group is
            normal, however far out. The default is 0.075, or 0.04 for a mixture, or 0 if
            `shrinkage` is 0.
        components: Gaussians in a mixture, for normal behaviour with several modes.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        key: the seed of the folds that measure the threshold, and of a mixture's starts.
        max_iter, tol: when a mixture's EM stops. It is not differentiable.
        devices: the devices to spread the rows over.
        axis_name: the axis that they are spread along, inside your own `pmap` or `shard_map`.

    Returns:
        A `Detector`. Its `n_set_aside` and `set_aside(X)` say which rows were left out.

    Raises:
        InputError: if X has a missing value, or under 3 rows for each component.
        SizeError: if the covariance would not fit in memory.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> used = np.random.default_rng(0).normal(40, 5, 500)
        >>> detector = jc.anomaly.fit(np.c_[used, 100 - used])
        >>> detector.predict([[45, 55], [45, 57]]).tolist(), detector.relations
        ([False, True], [(0, 1)])
    """
    full = settings.choice("covariance", covariance, ("full", "diagonal")) == "full"
    data = read_rows(X, sample_weight, streams=True, devices=devices, axis_name=axis_name)
    components, d = settings.count("components", components), data.rows.n_features
    if data.rows.axis is None and data.total_rows < 3 * components:
        raise InputError(
            f"A detector needs at least {3 * components} rows, and X has {data.total_rows}."
        )
    # A mixture keeps the matrices of every start, and on few rows each fold has its own starts.
    few = data.total_rows < _AMPLE_ROWS * components * d
    copies = components * (15 if components == 1 else 80 if few else 25)
    hardware.require_memory(
        full * 4 * copies * d**2, "The covariance", "Use covariance='diagonal'."
    )
    share = None if shrinkage is None else settings.number("shrinkage", shrinkage, high=1)
    limit = read_limit(max_contamination, ONE_MODE if components == 1 else SEVERAL_MODES, share)
    assert data.origin is not None
    plan = (_Plan if components == 1 else _MixturePlan)(
        data.origin, share, limit,
        settings.number("false_alarm_rate", false_alarm_rate, high=1, strict=True),
        settings.random_key(key), settings.number("tol", tol), full, components,
        max_iter=settings.count("max_iter", max_iter),
    )  # fmt: skip
    return driver.run(plan, data)


class _Learnt(NamedTuple):
    screened: Screened
    fitted: Fitted
    folds: Folds
    held_out: Float[Array, " m"]  # each row's strangeness without its fold, once that is measured


@pytree
class _Plan(Plan):
    origin: Origin
    shrinkage: Float[Array, ""] | None
    limit: Float[Array, ""] | None
    rate: Float[Array, ""]
    key: Array
    tol: Float[Array, ""]
    full: bool = static()
    components: int = static()

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        always, ample = (_Plan.screen, _Plan.gaussian), self._has_ample(rows)
        series = When("folds.in_blocks", (_Plan.hold_out,) * ample + (_Plan.temper,))
        return *always, *(_Plan.hold_out,) * (not ample), series, _Plan.finish

    def screen(self, rows: Rows) -> Screened:
        return screen_rows(rows, self.limit, self.full)

    def gaussian(self, rows: Rows, screened: Screened) -> _Learnt:
        rows = screened.of(rows)
        whole = self._gaussian(rows)
        folds = Folds.of(rows, lax.stop_gradient(whole.density).standard, self.key)
        return _Learnt(screened, whole, folds, 0 * rows.weight)

    def hold_out(self, rows: Rows, learnt: _Learnt) -> _Learnt:
        rows, (_, whole, folds, _) = learnt.screened.of(rows), learnt
        held_out = _held_out(rows, folds, lambda fold: self._without(rows, whole, folds, fold))
        return learnt._replace(held_out=held_out)

    def temper(self, rows: Rows, learnt: _Learnt) -> _Learnt:
        rows = learnt.screened.of(rows)
        own = _strangeness(rows, learnt.fitted.density)[0]
        held_out = tempered(rows, learnt.held_out, own, self.rate)
        return learnt._replace(
            held_out=jnp.where(learnt.folds.in_blocks, held_out, learnt.held_out)
        )

    def finish(self, rows: Rows, learnt: _Learnt) -> Detector:
        def again(_: object, plan: _Plan, rows: Rows, learnt: _Learnt) -> tuple[Fitted, Array]:
            learnt = learnt._replace(fitted=plan._gaussian(learnt.screened.of(rows)))
            return learnt.fitted, plan.temper(rows, plan.hold_out(rows, learnt)).held_out

        found = learnt.fitted, learnt.held_out
        if rows.traced:
            found = batching.with_lazy_derivatives(full_precision(again), found, self, rows, learnt)
        is_held_out = learnt.folds.in_blocks | (not self._has_ample(rows))
        return self._detector(rows, learnt.screened, *found, is_held_out)

    def _detector(
        self, rows: Rows, screened: Screened, fitted: Fitted, held_out: Array,
        is_held_out: Array | bool, run: loop.Run | None = None,
    ) -> Detector:  # fmt: skip
        rows = screened.of(rows)
        own, peak = _strangeness(rows, fitted.density)
        objective = rows.across_devices((rows.weight * (own - peak)).sum()) / rows.total_weight()
        info = direct_info(objective)
        if run is not None:
            status = flag(run.state.status == RUNNING, Status.MAX_ITER)
            info = direct_info(objective, status, run.n_iter)
        threshold = peak - upper_quantile(rows, jnp.where(is_held_out, held_out, own), self.rate)
        return Detector(
            fitted.density,
            fitted.spreads,
            fitted.relations(),
            log_epsilon=threshold,
            screen=screened.screen,
            info=info,
        )

    def _gaussian(self, rows: Rows, floor: Array | None = None) -> Fitted:
        return fit_gaussian(rows, self.origin.minus(None), self.full, self.shrinkage, floor)

    def _has_ample(self, rows: Rows) -> bool:
        return rows.size * rows.n_devices >= _AMPLE_ROWS * self.components * rows.n_features

    def _without(self, rows: Rows, whole: Fitted, folds: Folds, fold: Array) -> Fitted:
        floor = jnp.where(whole.density.constant > 0, 1, whole.density.scale)
        return self._gaussian(folds.without(rows, fold), floor)


class _Chosen(NamedTuple):
    solver: Em  # it keeps no row that a trimmed mixture shows to be an outlier
    states: Mixture  # the best on all the rows, and then the best without each fold
    run: loop.Run  # that of the first
    screened: Screened
    masked: Bool[Array, ""]  # whether EM had such rows


@pytree
class _MixturePlan(_Plan):
    def steps(self, rows: Rows) -> tuple[Step, ...]:
        own = _MixturePlan
        refit = When("masked", (own.refit,), "states")
        return own.screen, own.gaussian, own.start, Iterate(), own.choose, refit, own.conclude

    def start(self, rows: Rows, learnt: _Learnt) -> tuple[Em, tuple[Fitted | Array, ...], Screened]:
        """The restarts on all the rows, and then those without each fold."""
        rows, (screened, whole, *_) = learnt.screened.of(rows), learnt
        folds = None if self._has_ample(rows) else learnt.folds
        singles, left_out = (
            take(whole, None),
            jnp.arange(-1, N_FOLDS if folds else 0, dtype=jnp.int32),
        )
        if folds is not None:
            others = lax.map(lambda fold: self._without(rows, whole, folds, fold), left_out[1:])
            singles = jax.tree.map(lambda *parts: jnp.concatenate(parts), singles, others)

        def seeds(each: tuple[Fitted, Array]) -> Array:
            own = rows if folds is None else folds.without(rows, each[1])
            own = own.through(each[0].density.standard)
            return plus_plus(own, self.key, _RESTARTS, self.components, self.components)

        repeated = jax.tree.map(lambda leaf: jnp.repeat(leaf, _RESTARTS, 0), (singles, left_out))
        starts = *repeated, jnp.concatenate(lax.map(seeds, (singles, left_out)))
        return Em(self.tol, folds, screened.kept), starts, screened

    def choose(self, rows: Rows, solver: Em, runs: loop.Run, screened: Screened) -> _Chosen:
        """The best restarts. Outliers between the modes show only now, and only once trimmed."""
        costs = runs.state.cost.reshape(-1, _RESTARTS)
        best = take(runs, _RESTARTS * jnp.arange(len(costs)) + costs.argmin(1))
        run, kept = take(best, 0), screened.of(rows)
        if self.limit is None:
            return _Chosen(solver, best.state, run, screened, jnp.asarray(False))
        remaining_limit = screened.remaining_limit(rows, self.limit)

        def trimmed(_: Array, state: Mixture) -> Mixture:
            own = _strangeness(kept, state.fitted().density)[0]
            inside = (own <= upper_quantile(kept, own, trimmed_share(remaining_limit))) & (
                kept.weight > 0
            )
            return dataclasses.replace(solver, kept=inside).step(rows, state)

        pilot = lax.fori_loop(0, _TRIMMED_STEPS, trimmed, run.state).fitted().density
        squared = 2 * _strangeness(kept, pilot)[0]
        cut = second_cut(kept, squared, remaining_limit)
        solver = dataclasses.replace(solver, kept=~(squared > cut) & (kept.weight > 0))
        return _Chosen(solver, best.state, run, screened, cut < NO_CUT)

    def refit(self, rows: Rows, chosen: _Chosen) -> Mixture:
        def again(state: Mixture) -> Mixture:
            return lax.fori_loop(
                0, _REFIT_STEPS, lambda _, old: chosen.solver.step(rows, old), state
            )

        return lax.map(again, chosen.states)

    def conclude(self, rows: Rows, chosen: _Chosen) -> Detector:
        fixed, plan = lax.stop_gradient((rows, self))
        solver, states, run, screened, masked = chosen
        fitted, held_out = take(states, 0).fitted(), 0 * fixed.weight
        if solver.kept is not None:
            # The rule that the model keeps is a cut in its own score, just past the rows it kept.
            own, peak = _strangeness(fixed, fitted.density)
            last = fixed.merge_devices(jnp.where(solver.kept, own, 0).max(), jnp.maximum)
            cut = jnp.where(masked, 1.01 * last, jnp.inf)
            screened = screened.keeping(fixed, ~(own > cut), jnp.minimum(cut - peak, NO_CUT))
        if solver.folds is not None:
            held_out = _held_out(
                screened.of(fixed), solver.folds, lambda fold: take(states, fold + 1).fitted()
            )
            held_out = plan.temper(
                fixed, _Learnt(screened, fitted, solver.folds, held_out)
            ).held_out
        model = plan._detector(fixed, screened, fitted, held_out, solver.folds is not None, run)
        return implicit.no_derivative(
            model, (rows, self), "A mixture, which has no unique optimum,"
        )


def _held_out(rows: Rows, folds: Folds, without: Callable[[Array], Fitted]) -> Float[Array, " m"]:
    """Each row's strangeness under the fit without its fold."""

    def fill(found: Array, fold: Array) -> tuple[Array, None]:
        strangeness = _strangeness(rows, without(fold).density)[0]
        return jnp.where(folds.numbers == fold, strangeness, found), None

    return lax.scan(fill, 0 * rows.weight, jnp.arange(N_FOLDS, dtype=jnp.int32))[0]


def _strangeness(rows: Rows, density: Density) -> tuple[Float[Array, " m"], Array]:
    """How far below the peak each row's log density is, and the peak."""
    peak = jax.nn.logsumexp(density.log_heights)

    def of_block(block: Block) -> Array:
        return jnp.where(block.weight > 0, peak - density.log_density(block.X), peak)

    return rows.map(of_block, width=2 * density.means.size), peak
