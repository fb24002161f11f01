"""`fit`: the host boundary, and the choice of solver by shape."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware, processes
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import epsilon, full_precision
from jaxclassic._base.pytree import is_traced, pytree, static, take, under_trace
from jaxclassic._base.status import Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import input_rounding, read_rows
from jaxclassic._data.rows import Rows, padded_size
from jaxclassic._data.shards import Devices
from jaxclassic._data.sparse import Sparse, densified
from jaxclassic._data.sparse_input import stays_sparse
from jaxclassic._exec import batching, driver, loop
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
from jaxclassic.pca.lanczos import Lanczos, basis_size
from jaxclassic.pca.model import PCA
from jaxclassic.pca.subspace import Lobpcg, Subspace

# Up to this side, one exact decomposition costs less than iterating.
_MAX_EXACT_SIDE = 2048


@processes.collective
def fit(
    X: Features,
    k: int | None = None,
    *,
    variance: settings.Scalar | None = None,
    standardize: bool | Literal["deviation", "range"] = False,
    whiten: bool = False,
    center: bool = True,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 200,
    tol: settings.Scalar = 1e-4,
    devices: Devices = None,
    axis_name: Hashable | None = None,
) -> PCA:
    """Find k principal components, or the fewest that keep the share `variance`, or all of them.

    The result is differentiable in X and the weights, to any order, unless the solver iterates. In
    a derivative, components whose variances are equal do not rotate into each other.

    Args:
        X: the rows by features, as an array, a frame or a sparse matrix, or a function that yields
            them in batches. Sparse rows are centred implicitly, and for a `k` well below both of
            their sides they stay sparse.
        k: the number of components.
        variance: the share of the variance to keep, between 0 and 1, in place of `k`.
        standardize: True or "deviation" divides each column by its standard deviation, and "range"
            by its range. Without it, the columns in the largest units make up the components.
        whiten: whether `transform` scales each component to a variance of 1.
        center: False leaves the mean in the rows, which gives the truncated SVD. The `variances`
            are then mean squares.
        sample_weight: a weight for each row. 0 drops the row and 2 repeats it.
        max_iter: the most steps of the iterative solver, which is used for a few components when
            the rows are sparse, or when rows and features both number thousands.
        tol: that solver's residual, as a share of each component's variance.
        devices: the devices to spread the rows over, such as `jax.devices()`.
        axis_name: the axis that the rows are spread over, inside your own `pmap` or `shard_map`.

    Returns:
        A `PCA`, with the `components`, their `variances`, and `transform`.

    Raises:
        InputError: if X holds a NaN or text, `k` exceeds the rows or the columns, or both `k` and
            `variance` are given.
        TracingError: if `variance` is given under a trace, since it sets a shape.
        SizeError: if the covariance needs more memory than there is.

    Example:
        >>> import jaxclassic as jc
        >>> X, _ = jc.datasets.load_iris()
        >>> model = jc.pca.fit(X, variance=0.95)
        >>> print(model.transform(X).shape, f"{model.variance_ratio.sum():.3f}")
        (150, 2) 0.978
    """
    if np.ndim(standardize):
        raise InputError("standardize scales every column. To pick some, use features.standardize.")
    scaling = standardize if isinstance(standardize, str) else "deviation" if standardize else None
    if scaling is not None:
        settings.choice("standardize", scaling, ("deviation", "range"))
    rows, columns = cast(Any, X).shape if stays_sparse(X) else (0, 0)
    few = k is not None and 2 * basis_size(settings.count("k", k)) < min(rows, columns)
    # Many components need the covariance, for which tall rows are made dense a block at a time.
    tall = rows > columns and not is_traced(X)
    data = read_rows(
        X, sample_weight, only_far=True, streams=True, once=True, sparse=few or tall,
        centred=settings.switch("center", center), devices=devices, axis_name=axis_name,
    )  # fmt: skip
    data = data if few else dataclasses.replace(data, rows=densified(data.rows))
    d, most = data.rows.n_features, min(data.rows.n_features, data.total_rows * data.rows.n_devices)
    if isinstance(k, float) and 0 < k < 1:
        raise InputError(f"k counts components. To keep that share, pass variance={k}.")
    if k is not None and variance is not None:
        raise InputError("Pass one of k and variance.")
    if k is not None and settings.count("k", k) > most:
        raise InputError(
            f"k is {k}, but {data.total_rows} rows of {d} columns have at most {most} components."
        )
    if variance is not None and under_trace(data.rows, variance):
        raise TracingError("variance= sets a shape, so it cannot be used under a trace. Pass k=.")
    share = None if variance is None else settings.number("variance", variance, high=1)
    max_iter, k = settings.count("max_iter", max_iter), int(k or most)
    side = min(d, padded_size(data.total_rows) * data.rows.n_devices)
    iterates = isinstance(data.rows.X, Sparse) or (side > _MAX_EXACT_SIDE and 12 * k < side)
    plan = _Plan(
        input_rounding(X, data), share, settings.number("tol", tol, strict=True), k, scaling,
        whiten, max_iter=max_iter * iterates,
    )  # fmt: skip
    model: PCA = driver.run(plan, data)
    return model if share is None else _keeping(model, share)


def _keeping(model: PCA, share: Array) -> PCA:
    assert model.info is not None
    variances = np.asarray(model.variances)
    k = int(_enough(np, variances.astype(float), share))
    kept = jax.device_put((np.asarray(model.components)[:k], variances[:k], variances[k:].sum()))
    info = dataclasses.replace(model.info, objective=kept[2], padded_history=kept[2][None])
    return dataclasses.replace(model, components=kept[0], variances=kept[1], info=info)


def _enough(xp: ModuleType, variances: AnyArray, share: Array) -> Array:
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
    unresolved: Bool[Array, ""]  # whether the Gram matrix's rounding hides one that matters


@pytree
class _Plan(Plan):
    rounded_by: Float[Array, " d"]
    share: Float[Array, ""] | None
    tol: Float[Array, ""]
    k: int = static()
    scaling: str | None = static()
    whiten: bool = static()

    def steps(self, rows: Rows) -> tuple[Step, ...]:
        refine = When("estimate.unsettled", (_Plan.refine,), "estimate.axes")
        if isinstance(rows.X, Sparse):
            deflating = When("iteration.hidden", (_Plan.start, Iterate(), _Plan.in_subspace))
            return (
                _Plan.start_lanczos,
                Iterate(),
                _Plan.in_krylov_space,
                deflating,
                refine,
                _Plan.finish,
            )
        if self.max_iter:
            return _Plan.start, Iterate(), _Plan.in_subspace, refine, _Plan.finish
        # A derivative needs all of the axes.
        if _is_wide(rows) and 3 * self.k < rows.size and rows.axis is None and not rows.traced:
            return _Plan.by_gram, When("unresolved", (_Plan.by_qr,)), _Plan.from_leading
        return _Plan.exact, refine, _Plan.finish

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

    def by_qr(self, rows: Rows, leading: _Leading) -> _Leading:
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
            enough = self.k if self.share is None else _enough(jnp, variances, self.share)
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
