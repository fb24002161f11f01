"""Ridge, the lasso and logistic regression, with the penalty chosen by cross-validation."""

import numbers
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import column_or_1d

from jaxclassic import linear, logistic, pca
from jaxclassic._backend.stages import compiled
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon
from jaxclassic._linalg import factorisations, moments
from jaxclassic.sklearn.adapter import free
from jaxclassic.sklearn.arrays import (
    Examples,
    Floats,
    Input,
    Weights,
    coefficients,
    n_iter_of,
    total_weight,
)
from jaxclassic.sklearn.linear import LASSO_OPTIONS, LeastSquares
from jaxclassic.sklearn.logistic import LOGISTIC_OPTIONS, LogisticBase

Scoring = str | Callable[..., float]


def _folds(cv: object, data: Examples, labels: bool = False) -> Iterator[tuple[Examples, Examples]]:
    """The training rows and the validation rows of each."""
    for train, test in check_cv(cv, data.y, classifier=labels).split(data.X, data.y):
        yield data.take(train), data.take(test)


def _score(
    scoring: Scoring, model: BaseEstimator, X: Input, y: ArrayLike, weight: Weights
) -> float:
    weighted = {} if weight is None else {"sample_weight": weight}
    return get_scorer(scoring)(model, X, y, **weighted)


class _Predicted(RegressorMixin, BaseEstimator):
    """For a scorer, a model whose rows are its predictions."""

    def predict(self, X: Floats) -> Floats:
        return X


@compiled("centred")
def _scores_from_gram(rows: ArrayLike, centred: bool) -> tuple[Array, Array]:
    """Wide rows along their principal axes, and whether the least of those has kept its digits."""
    X = jnp.asarray(rows, float)
    values, vectors = factorisations.eigh(moments.gram_of_rows(X, X.mean(0) * centred))
    values, vectors = values[int(centred) :], vectors[:, int(centred) :]
    return vectors * jnp.sqrt(jnp.abs(values))[None], values[0] > epsilon() ** 0.5 * values[-1]


def _uncorrelated(Z: Floats, weight: Weights, centred: bool) -> Floats:
    """Scores turned so that the smallest too are orthogonal to the last digit."""
    w = np.ones(len(Z)) if weight is None else np.asarray(weight, float)
    Z = Z - np.average(Z, 0, w) * centred
    whitening = np.linalg.inv(np.linalg.cholesky((Z.T * w) @ Z).T)
    _, lengths, rotation = np.linalg.svd(whitening)
    return Z @ (whitening @ rotation.T / lengths)


class RidgeCV(LeastSquares, linear_model.RidgeCV):
    """Ridge regression that chooses its penalty by cross-validation.

    The choice is in `alpha_`, and its score in `best_score_`. Its `model_` is the
    `jc.linear.Linear` that was fitted to all the rows with that penalty.

    Args:
        alphas: the penalties to try.
        cv: the folds, as in scikit-learn, each of which is fitted by `jc.linear.path`. None leaves
            out one row at a time, which takes every principal component of X.
        scoring: a scorer or its name, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        store_cv_results: whether to keep each left-out row's result in `cv_results_`.
        gcv_mode: it has no effect.
        alpha_per_target: True is refused.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import RidgeCV
        >>> X, _ = jc.datasets.load_iris()
        >>> RidgeCV(alphas=[0.1, 10, 1000]).fit(X[:, :3], X[:, 3]).alpha_
        0.1
    """

    _supported: ClassVar = free("alphas fit_intercept scoring cv gcv_mode store_cv_results")

    def _fit(self, examples: Examples) -> None:
        alphas = np.array(self.alphas, float, ndmin=1)
        if self.cv is None:
            scores = self._left_out_scores(examples, alphas)
        else:
            folds = _folds(self.cv, examples)
            scores = np.mean([self._fold_scores(*fold, alphas) for fold in folds], 0)
        self.alpha_, self.best_score_ = float(alphas[np.argmax(scores)]), float(np.max(scores))
        self._solve(examples, l2=self.alpha_)

    def _fold_scores(self, train: Examples, test: Examples, alphas: Floats) -> list[float]:
        path = self._run(
            linear.path, *train[:2], alphas, fit_bias=self.fit_intercept, sample_weight=train.weight
        )
        predictions = (test.X @ w.T + b for w, b in zip(*coefficients(path), strict=True))
        return [
            _score(self.scoring or "r2", _Predicted(), each.reshape(test.y.shape), *test[1:])
            for each in predictions
        ]

    def _component_scores(self, X: Input, weight: Weights) -> Floats:
        if weight is None and isinstance(X, np.ndarray) and X.shape[1] > len(X) > 2:
            scores, resolved = jax.device_get(_scores_from_gram(X, bool(self.fit_intercept)))
            if resolved:
                return scores
        axes = self._run(pca.fit, X, center=self.fit_intercept, sample_weight=weight)
        Z = np.asarray(axes.transform(X), float)[:, axes.variances > 0]
        return _uncorrelated(Z, weight, self.fit_intercept)

    def _left_out_scores(self, examples: Examples, alphas: Floats) -> list[float]:
        X, y, weight = examples
        # A leverage near 1, as a rare category gives in any table, needs float64's digits.
        with jax.enable_x64(True):
            Z = self._component_scores(X, weight)
        w, Y = np.ones((len(Z), 1)) if weight is None else weight[:, None], y.reshape(len(y), -1)
        Y = Y - np.average(Y, 0, w[:, 0]) * self.fit_intercept
        squares, residuals = w * Z**2, []
        totals = squares.sum(0)[:, None]
        slopes, spanned = Z.T @ (w * Y) / totals, Z.shape[1] + self.fit_intercept >= (w > 0).sum()
        # What no penalty changes. If the components span the rows, it is only rounding.
        outside = ~(spanned & (w > 0))
        error = outside * (Y - Z @ slopes)
        room = outside * (1 - squares @ (1 / totals) - w / w.sum() * self.fit_intercept)
        for alpha in alphas:
            lost = alpha / (totals + alpha)
            left_out = (error + Z @ (lost * slopes)) / (room + squares @ (lost / totals))
            residuals.append(left_out.reshape(y.shape))
        results = [
            (w.T * r.T**2).T.reshape(y.shape) if self.scoring is None else y - r for r in residuals
        ]
        if self.store_cv_results:
            self.cv_results_ = np.stack(results, -1)
        if self.scoring is None:
            return [-each.mean() for each in results]
        return [_score(self.scoring, _Predicted(), each, y, weight) for each in results]


class _ElasticNetCV(LeastSquares):
    _supported: ClassVar = free(f"l1_ratio eps n_alphas alphas cv verbose n_jobs {LASSO_OPTIONS}")
    _checks: ClassVar = {"accept_sparse": "csr"}  # the grid reads X before the library does

    def _fit(self, examples: Examples) -> None:
        examples = examples._replace(y=column_or_1d(examples.y, warn=True))
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0))
        folds = list(_folds(self.cv, examples))
        grid = np.array([self._grid(examples, ratio) for ratio in ratios])
        errors = np.array(
            [
                [self._errors(*fold, alphas, ratio) for fold in folds]
                for alphas, ratio in zip(grid, ratios, strict=True)
            ]
        )
        best = np.unravel_index(errors.mean(1).argmin(), grid.shape)
        self.alpha_, self.mse_path_ = float(grid[best]), np.squeeze(errors.swapaxes(1, 2))
        self.alphas_ = grid if len(ratios) > 1 and not np.ndim(self.alphas) else grid[0]
        if not isinstance(self, linear_model.LassoCV):
            self.l1_ratio_ = ratios[best[0]]
        self._solve_elastic_net(examples, self.alpha_, ratios[best[0]])

    def _grid(self, examples: Examples, ratio: float) -> Floats:
        if np.ndim(self.alphas):
            return np.sort(self.alphas)[::-1]
        if ratio == 0:
            raise InputError("With l1_ratio=0 no penalty removes every column, so pass alphas.")
        (X, y, weight), counts = examples, (self.alphas, getattr(self, "n_alphas", None), 100)
        residuals = y - np.average(y, weights=weight) * self.fit_intercept
        gradient = X.T @ (residuals * (1.0 if weight is None else weight)).astype(float)
        most = np.abs(gradient).max() / total_weight(X, weight) / ratio
        most = max(most, np.finfo(float).resolution)
        return np.geomspace(
            most, most * self.eps, next(n for n in counts if isinstance(n, numbers.Integral))
        )

    def _errors(self, train: Examples, test: Examples, alphas: Floats, ratio: float) -> Floats:
        total = alphas * total_weight(train.X, train.weight)
        path = self._run(
            linear.path, train.X, train.y, total * (1 - ratio), l1=total * ratio,
            fit_bias=self.fit_intercept, sample_weight=train.weight, **self._limits(),
        )  # fmt: skip
        weights, bias = coefficients(path)
        residuals = test.X @ weights[:, 0].T + bias.T - test.y[:, None]
        return np.average(residuals**2, 0, test.weight)


class LassoCV(_ElasticNetCV, linear_model.LassoCV):
    """The lasso of one target, with its penalty chosen by cross-validation.

    Each fold is fitted by `jc.linear.path`. It has scikit-learn's fitted attributes, such as
    `alpha_` and `mse_path_`, except `dual_gap_`. Its `model_` is the `jc.linear.Linear` that was
    fitted to all the rows.

    Args:
        alphas, n_alphas, eps: the penalties to try, or their number and the ratio of the least to
            the greatest, as in scikit-learn.
        cv: the folds, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps for each penalty.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        precompute, selection, random_state, copy_X, verbose, n_jobs: they have no effect.
        positive: True is refused.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import LassoCV
        >>> X, _ = jc.datasets.load_iris()
        >>> LassoCV(alphas=[0.001, 1.0]).fit(X[:, :3], X[:, 3]).alpha_
        0.001
    """


class ElasticNetCV(_ElasticNetCV, linear_model.ElasticNetCV):
    """The elastic net of one target, with its penalties chosen by cross-validation.

    Each fold is fitted by `jc.linear.path`. It has scikit-learn's fitted attributes, such as
    `alpha_`, `l1_ratio_` and `mse_path_`, except `dual_gap_`. Its `model_` is the
    `jc.linear.Linear` that was fitted to all the rows.

    Args:
        l1_ratio: the share of the penalty that is L1, or a list of shares to try.
        alphas, n_alphas, eps: the penalties to try, or their number and the ratio of the least to
            the greatest, as in scikit-learn.
        cv: the folds, as in scikit-learn.
        fit_intercept: whether to fit an intercept, which the penalty spares.
        max_iter: the most Newton steps for each penalty.
        tol: it tightens the fit if it is below the library's own tolerance, and never loosens it.
        precompute, selection, random_state, copy_X, verbose, n_jobs: they have no effect.
        positive: True is refused.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import ElasticNetCV
        >>> X, _ = jc.datasets.load_iris()
        >>> ElasticNetCV(alphas=[0.001, 1.0]).fit(X[:, :3], X[:, 3]).alpha_
        0.001
    """


class LogisticRegressionCV(LogisticBase, linear_model.LogisticRegressionCV):
    """Logistic regression that chooses its penalty by cross-validation.

    Each fold is fitted by `jc.logistic.path`. The choice is in `alpha_` and in its inverse, `C_`.
    Its `model_` is the `jc.logistic.Logistic` that was fitted to all the rows.

    Args:
        Cs, alphas, l1_ratios, penalty: the penalties to try, as the installed scikit-learn defines
            them. From 1.10 it has `alphas`, which are `1 / Cs`.
        cv: the folds, as in scikit-learn.
        scoring: a scorer or its name. The default is accuracy.
        use_legacy_attributes: whether `scores_` and `coefs_paths_` are dicts by class, as in
            scikit-learn.
        fit_intercept, class_weight: as in scikit-learn.
        solver, intercept_scaling: only "liblinear" changes the answer. As in scikit-learn, it
            penalises the intercept as the weight of a constant column. It fits each class against
            the rest.
        max_iter, tol: when to stop. `tol` applies to whitened columns, so unscaled data converge.
        verbose: whether to show a progress bar.
        dual, random_state, n_jobs: they have no effect.
        refit: False is refused.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import LogisticRegressionCV
        >>> X, species = jc.datasets.load_iris()
        >>> print(f"{LogisticRegressionCV(Cs=[0.01, 10]).fit(X, species).score(X, species):.2f}")
        0.98
    """

    _supported: ClassVar = free(
        f"Cs alphas l1_ratios cv scoring use_legacy_attributes {LOGISTIC_OPTIONS}"
    )

    def score(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> float:
        """Score the predictions by `scoring`.

        Args:
            X: rows by features.
            y: each row's true class.
            sample_weight: how much each row counts.

        Returns:
            The score. Higher is better.
        """
        return _score(self._scoring(), self, X, y, sample_weight)

    def _fit(self, examples: Examples) -> None:
        Cs, self.alphas_ = self._grid()
        unset = isinstance(self.l1_ratios, str | None)
        self.l1_ratios_ = ratios = self._ratios(None if unset else self.l1_ratios)
        # Of all the rows, as in scikit-learn.
        factors = self._class_factors(examples.y.astype(int), examples.weight)
        found = [
            [self._along_path(*fold, ratio, factors) for ratio in ratios]
            for fold in _folds(self.cv, examples, labels=True)
        ]
        # Folds by ratios by penalties.
        scores, paths, n_iter = (
            np.array([[own[j] for own in fold] for fold in found]) for j in range(3)
        )
        best, best_ratio = np.unravel_index(scores.sum(0).T.argmax(), scores.shape[:0:-1])
        C, alpha, ratio = float(Cs[best]), float(self.alphas_[best]), float(ratios[best_ratio])
        self._solve(examples, alpha, ratio)
        fitted = {"C_": C, "alpha_": alpha, "l1_ratio_": ratio}
        tables = {"scores_": scores, "coefs_paths_": paths, "n_iter_": n_iter}
        legacy = getattr(self, "use_legacy_attributes", True) in (True, "warn")
        attributes = self._by_class(fitted, tables, unset) if legacy else {**fitted, **tables}
        for name, value in {**attributes, "Cs_": Cs}.items():
            # From scikit-learn 1.10, `C_` and `Cs_` are properties that read private attributes.
            setattr(self, f"_{name}" if hasattr(type(self), name) else name, value)

    def _grid(self) -> tuple[Floats, Floats]:
        """The values of C to try, and their inverses."""
        if not isinstance(self.Cs, str):
            if not np.array_equal(getattr(self, "alphas", 10), 10):
                raise InputError("Pass one of alphas and Cs.")
            Cs = np.asarray(self.Cs) if np.ndim(self.Cs) else np.logspace(-4, 4, self.Cs)
            return Cs, 1 / Cs
        given = self.alphas
        alphas = np.asarray(given, float) if np.ndim(given) else np.logspace(4, -4, given)
        with np.errstate(divide="ignore"):
            return 1 / alphas, alphas

    def _scoring(self) -> Scoring:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _along_path(
        self, train: Examples, test: Examples, ratio: float, factors: Floats
    ) -> tuple[ArrayLike, ...]:
        """Each penalty's score, coefficients and iterations."""
        X, options = self._problem(train.X)
        options["class_weight"] = factors
        path = self._run(
            logistic.path, X, train.y, (1 - ratio) * self.alphas_, l1=ratio * self.alphas_,
            sample_weight=train.weight, **options,
        )  # fmt: skip
        weights, bias = self._coefficients(path)
        scored, scores, labels = (
            linear_model.LogisticRegression(),
            [],
            self.classes_[test.y.astype(int)],
        )
        scored.classes_ = self.classes_
        for scored.coef_, scored.intercept_ in zip(weights, bias, strict=True):
            scores.append(_score(self._scoring(), scored, test.X, labels, test.weight))
        table = np.concatenate([weights, bias[..., None]], -1) if self.fit_intercept else weights
        return scores, table, n_iter_of(path)

    def _by_class(
        self, chosen: dict[str, float], tables: dict[str, Floats], one_ratio: bool
    ) -> dict[str, object]:
        """The attributes as scikit-learn laid them out before 1.10."""

        def reordered(values: Floats) -> Floats:
            return values[:, 0] if one_ratio else values.swapaxes(1, 2)

        classes, paths = self.classes_[-len(self.coef_) :], tables["coefs_paths_"]
        return {
            **{name: np.full(len(classes), value) for name, value in chosen.items()},
            "scores_": dict.fromkeys(classes, reordered(tables["scores_"])),
            "coefs_paths_": {name: reordered(paths[:, :, :, j]) for j, name in enumerate(classes)},
            "n_iter_": reordered(tables["n_iter_"])[None],
        }
