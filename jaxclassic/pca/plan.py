"""The steps of a fit: an exact decomposition, or an iteration for a few of many directions."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.precision import epsilon, full_precision
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._base.status import RUNNING, Status, flag
from jaxclassic._data.rows import Rows
from jaxclassic._data.sparse import Sparse
from jaxclassic._exec import batching, loop
from jaxclassic._exec.driver import direct_info
from jaxclassic._exec.plan import Iterate, Plan, Step, When
from jaxclassic._linalg import derivatives, factorisations, implicit, moments
from jaxclassic._linalg.one_pass import column_moments
from jaxclassic._linalg.principal import (
    Axes,
    AxisSearch,
    Estimate,
    left_out,
    positive_first,
    rounding_of,
)
from jaxclassic._linalg.rank import least_resolved, rounding_along
from jaxclassic._linalg.row_space import row_space
from jaxclassic.pca.lanczos import Lanczos
from jaxclassic.pca.model import PCA
from jaxclassic.pca.subspace import Lobpcg, Subspace


def enough_components(xp: ModuleType, variances: AnyArray, share: Array) -> Array:
    """The fewest components that leave out no more than the rest of the variance."""
    left_out = xp.cumsum(variances[::-1])[::-1]
    return xp.maximum((left_out > (1 - share) * left_out[0]).sum(), 1)


class _Centring(NamedTuple):
    stats: moments.ColumnStatistics
    scale: Float[Array, " d"]
    unit: Float[Array, ""]  # a common power of two, which keeps the squares in range

    @staticmethod
    def of(rows: Rows, scaling: str | None) -> "_Centring":
        return _Centring.given(moments.column_statistics(rows), rows, scaling)

    @staticmethod
    def given(stats: moments.ColumnStatistics, rows: Rows, scaling: str | None) -> "_Centring":
        scale = _scale(rows, stats, scaling)
        unit = jnp.where(stats.constant, 1e-30, stats.unit / scale).max()
        return _Centring(stats, scale, lax.stop_gradient(unit))

    @property
    def divisor(self) -> Float[Array, " d"]:
        return self.scale * self.unit

    def apply(self, X: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return self.stats._replace(unit=self.divisor).standard(X)


class _Iteration(NamedTuple):
    n_iter: Int[Array, ""]
    residual: Float[Array, ""]
    hidden: Bool[Array, ""]  # whether rounding hid a wanted variance beside the largest
    deflation: Subspace | None  # None for sparse rows


class _Measured(NamedTuple):
    centring: _Centring
    span: Float[Array, "d b"] | None  # of the directions that the axes are sought in
    iteration: "_Iteration | None"  # that narrowed them down
    estimate: Estimate | None = None


class _Leading(NamedTuple):
    centring: _Centring
    axes: Axes  # the first k
    error: Float[Array, ""]  # the variance that they leave
    unresolved: Bool[Array, ""]  # whether rounding hides one that matters, or it was not found


@pytree
class PcaPlan(Plan):
    rounded_by: Float[Array, " d"]
    share: Float[Array, ""] | None
    tol: Float[Array, ""]
    k: int = static()
    scaling: str | None = static()
    whiten: bool = static()
    on_covariance: bool = static()  # whether to iterate on that matrix, and not on the rows

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        refine = When("estimate.unsettled", (PcaPlan.refine,), "estimate.axes")
        if isinstance(rows.X, Sparse):
            deflating = When("iteration.hidden", (PcaPlan.start, Iterate(), PcaPlan.in_subspace))
            return (
                PcaPlan.start_lanczos,
                Iterate(),
                PcaPlan.in_krylov_space,
                deflating,
                refine,
                PcaPlan.finish,
            )
        exactly = When("unresolved", (PcaPlan.from_all_axes,))
        if self.on_covariance:
            start = PcaPlan.start_on_covariance
            return start, Iterate(), PcaPlan.from_ritz_vectors, exactly, PcaPlan.from_leading
        if self.max_iter:
            return PcaPlan.start, Iterate(), PcaPlan.in_subspace, refine, PcaPlan.finish
        # A derivative needs all of the axes.
        if _is_wide(rows) and 3 * self.k < rows.size and rows.axis is None and not rows.traced:
            return PcaPlan.by_gram, exactly, PcaPlan.from_leading
        return PcaPlan.exact, refine, PcaPlan.finish

    def exact(self, rows: Rows) -> _Measured:
        columns = column_moments(rows)
        centring = _Centring.given(columns.stats, rows, self.scaling)
        if _is_wide(rows):
            span = row_space(rows.through(centring.apply), complete=True)
            return self._estimated(rows, _Measured(centring, span, None))
        measured = _Measured(centring, None, None)
        search = self._search(rows, measured)
        estimate = search.estimate(columns.covariance(rows, centring.divisor))
        return measured._replace(estimate=estimate)

    def by_gram(self, rows: Rows) -> _Leading:
        """The rows' Gram matrix has the covariance's variances, and is far smaller."""
        centring = _Centring.of(rows, self.scaling)
        Z = rows.map(lambda block: centring.apply(block.X) * jnp.sqrt(block.weight)[:, None])
        variances, vectors = factorisations.eigh(Z @ Z.T)
        span = factorisations.qr((vectors[:, : -self.k - 1 : -1].T @ Z).T)[0]
        axes = self._axes(rows, self._estimated(rows, _Measured(centring, span, None)))
        error = _mean_square(rows.through(centring.apply), lambda X: left_out(X, span.T)).sum()
        # The next one leads the error.
        resolved = variances[-self.k - 1] > least_resolved(variances[-1])
        return _Leading(centring, axes, error, ~resolved)

    def start_on_covariance(self, rows: Rows) -> tuple[Lanczos, Array, _Centring]:
        columns = column_moments(rows)
        centring = _Centring.given(columns.stats, rows, self.scaling)
        covariance, tol = columns.covariance(rows, centring.divisor), 10 * epsilon() + 0 * self.tol
        return Lanczos(centring.stats, tol, self.k, covariance), jnp.zeros(1), centring

    def from_ritz_vectors(
        self, rows: Rows, solver: Lanczos, runs: loop.Run, centring: _Centring
    ) -> _Leading:
        state, k = take(runs.state, 0), self.k
        assert solver.covariance is not None
        # Each restart's rounding has left the vectors a little short of orthogonal.
        span = factorisations.qr(state.basis[:k].T)[0]
        measured = _Measured(centring, span, None)
        estimate = self._search(rows, measured).estimate(span.T @ solver.covariance @ span)
        axes = self._axes(rows, measured._replace(estimate=estimate))
        total = jnp.trace(solver.covariance)
        error = total - axes.variances.sum()
        resolved = (state.status != RUNNING) & ~state.hidden & (error > 10 * least_resolved(total))
        return _Leading(centring, axes, error, ~resolved)

    def from_all_axes(self, rows: Rows, leading: _Leading) -> _Leading:
        measured = self.exact(rows)
        estimate = Estimate(self.refine(rows, measured), leading.unresolved)
        variances, vectors = self._axes(rows, measured._replace(estimate=estimate))
        first = Axes(variances[: self.k], vectors[:, : self.k])
        return leading._replace(axes=first, error=variances[self.k :].sum())

    def from_leading(self, rows: Rows, leading: _Leading) -> PCA:
        centring, (kept, components), error, _ = leading
        return self._model(centring, components, (kept, kept.sum() + error, error), None)

    def start_lanczos(self, rows: Rows) -> tuple[Lanczos, Array, _Centring]:
        solver, start, centring = self.start(rows)
        return Lanczos(solver.stats, self.tol, self.k), start, centring

    def in_krylov_space(
        self, rows: Rows, solver: Lanczos, runs: loop.Run, centring: _Centring
    ) -> _Measured:
        state, n_iter = take((runs.state, runs.n_iter), 0)
        iteration = _Iteration(n_iter, state.residual, state.hidden, None)
        return self._estimated(rows, _Measured(centring, solver.vectors(rows, state), iteration))

    def start(self, rows: Rows, _: _Measured | None = None) -> tuple[Lobpcg, Array, _Centring]:
        centring = _Centring.of(rows, self.scaling)
        stats, rounding = centring.stats._replace(unit=centring.divisor), self._rounding(centring)
        return Lobpcg(stats, rounding, self.tol, self.k), jnp.zeros(1), centring

    def in_subspace(self, rows: Rows, _: Lobpcg, runs: loop.Run, centring: _Centring) -> _Measured:
        state, n_iter = take((runs.state, runs.n_iter), 0)
        deflation = None if isinstance(rows.X, Sparse) else state
        iteration = _Iteration(n_iter, state.residual, state.locked > 0, deflation)
        return self._estimated(rows, _Measured(centring, state.vectors, iteration))

    def refine(self, rows: Rows, measured: _Measured) -> Axes:
        assert measured.estimate is not None
        return self._search(rows, measured).refined(measured.estimate.axes)

    def finish(self, rows: Rows, measured: _Measured) -> PCA:
        axes, k = lax.stop_gradient(self)._axes(lax.stop_gradient(rows), measured), self.k
        centring, run = measured.centring, measured.iteration
        components, kept = axes.vectors[:, :k], axes.variances[:k]
        total, error = axes.variances.sum(), axes.variances[k:].sum()
        if isinstance(rows.X, Sparse):
            each = moments.variances(rows, centring.stats._replace(unit=centring.divisor))
            left = each - jnp.square(components) @ kept
            # What is left of a column that the components explain is rounding, and may be large.
            error = jnp.where(left > 100 * epsilon() * each, left, 0).sum()
            total = kept.sum() + error
        elif run is not None and run.deflation is not None:
            centred, deflate = rows.through(centring.apply), run.deflation.deflate
            error = _mean_square(centred, lambda X: left_out(deflate(X), components.T)).sum()
            total = kept.sum() + error
        elif rows.traced:
            centring, components, (kept, total, error) = batching.with_lazy_derivatives(
                functools.partial(_with_derivatives, self.scaling),
                (centring, components, (kept, total, error)), rows, axes,
            )  # fmt: skip
        model = self._model(centring, components, (kept, total, error), run)
        return model if run is None else implicit.no_derivative(model, rows, "The iterative PCA")

    def _model(
        self,
        centring: _Centring,
        components: Array,
        spreads: tuple[Array, ...],
        run: _Iteration | None,
    ) -> PCA:
        kept, total, error = spreads
        (stats, scale, unit), signs = centring, positive_first(components.T)
        in_range = (unit**2 > 1e3 * jnp.finfo(unit).tiny) | stats.constant.all()
        status = flag(run is not None and run.residual > self.tol, Status.MAX_ITER)
        status = flag(~in_range, Status.OVERFLOW, status)
        info = direct_info(error * unit**2, status, 0 if run is None else run.n_iter)
        return PCA(
            components.T * signs[:, None], kept * unit**2, total * unit**2, stats.mean, scale,
            self.whiten, info=info,
        )  # fmt: skip

    def _rounding(self, centring: _Centring) -> Float[Array, " d"]:
        return rounding_of(centring.stats, self.rounded_by) / centring.divisor

    def _estimated(self, rows: Rows, measured: _Measured) -> _Measured:
        return measured._replace(estimate=self._search(rows, measured).estimate())

    def _search(self, rows: Rows, measured: _Measured) -> AxisSearch:
        centring, span = measured.centring, measured.span
        seen, rounding = rows.through(centring.apply), self._rounding(centring)
        if span is not None:
            seen = rows.through(lambda X: centring.apply(X) @ span)
            if isinstance(rows.X, Sparse):  # its blocks are too long for a sum of products
                seen = dataclasses.replace(rows, X=seen.map(lambda b: b.X, width=span.shape[1]))
            rounding = rounding_along(span, rounding)
        hardware.require_memory(24 * len(rounding) ** 2, "The covariance", "Ask for a smaller k.")

        def wanted(variances: Array) -> Array:
            enough = self.k if self.share is None else enough_components(jnp, variances, self.share)
            # The next one leads the error.
            return jnp.minimum(_rank(rows, centring), enough + (measured.iteration is None))

        return AxisSearch(seen, rounding, wanted)

    def _axes(self, rows: Rows, measured: _Measured) -> Axes:
        assert measured.estimate is not None
        variances, vectors = self._search(rows, measured).in_order(measured.estimate.axes)
        real = jnp.arange(len(variances)) < _rank(rows, measured.centring)
        vectors = vectors if measured.span is None else measured.span @ vectors
        return Axes(jnp.where(real, variances, 0 * variances), vectors)


def _is_wide(rows: Rows) -> bool:
    return rows.n_features > max(rows.size * rows.n_devices, 256)


def _rank(rows: Rows, centring: _Centring) -> Array:
    """Centring leaves one direction fewer than there are rows, and constant columns have none."""
    return jnp.minimum(rows.count() - rows.centred, (~centring.stats.constant).sum())


@full_precision
def _with_derivatives(
    scaling: str | None,
    found: tuple[_Centring, Array, tuple[Array, Array, Array]],
    rows: Rows,
    axes: Axes,
) -> tuple[_Centring, Array, tuple[Array, Array, Array]]:
    """`found`, as a function of the rows."""
    (_, components, spreads), axes = lax.stop_gradient((found, axes))
    centring = _Centring.of(rows, scaling)
    live = rows.through(centring.apply)
    components = _differentiable(live, axes, components.shape[1])
    along, whole = _mean_square(live, lambda X: X @ components), _mean_square(live, lambda X: X)
    rest = _mean_square(live, lambda X: X - X @ components @ components.T)
    spreads = derivatives.with_derivatives_of(spreads, (along, whole.sum(), rest.sum()))
    return centring, components, spreads


def _scale(rows: Rows, stats: moments.ColumnStatistics, scaling: str | None) -> Float[Array, " d"]:
    if scaling == "deviation":
        return moments.deviations(rows, stats)
    if scaling == "range":
        return jnp.where(stats.constant, 1, stats.high - stats.low)
    return jnp.ones(rows.n_features)


def _mean_square(rows: Rows, features: Callable[[Array], Array]) -> Array:
    sums = rows.sum(lambda block: (block.weight[:, None] * jnp.square(features(block.X))).sum(0))
    return sums / rows.total_weight()


def _differentiable(rows: Rows, axes: Axes, k: int) -> Float[Array, "d k"]:
    """The first k axes, with the derivatives that C v = λ v implies. Equal variances do not mix."""

    def covariance_times(V: Array) -> Array:
        sums = rows.sum(lambda block, V: block.X.T @ (block.weight[:, None] * (block.X @ V)), V)
        return sums / rows.total_weight()

    each, kept = axes.variances[:, None], axes.variances[None, :k]
    tied = jnp.abs(each - kept) <= 10 * epsilon() * (each + kept)
    return rows.agreed(derivatives.eigenvectors(covariance_times, *rows.varying((*axes, tied))))
