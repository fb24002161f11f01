"""Ridge, the lasso and logistic regression, with the penalty chosen by cross-validation."""

import numbers
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import column_or_1d

from jaxclassic import linear, logistic, pca
from jaxclassic.sklearn.adapter import coefficients, free, total_weight, weights_of
from jaxclassic.sklearn.linear import LASSO_OPTIONS, LeastSquares, Penalised
from jaxclassic.sklearn.logistic import LOGISTIC_OPTIONS, LogisticBase


def _folds(cv: Any, X: Any, y: Any, weight: Any, labels: bool = False) -> Iterator[tuple[Any, Any]]:
    """The training rows and the validation rows of each, as X, y and the weights."""
    for sides in check_cv(cv, y, classifier=labels).split(X, y):
        train, test = (
            (X[rows], y[rows], None if weight is None else weight[rows]) for rows in sides
        )
        yield train, test


def _score(scoring: Any, model: Any, X: Any, y: Any, weight: Any) -> float:
    weighted = {} if weight is None else {"sample_weight": weight}
    return get_scorer(scoring)(model, X, y, **weighted)


class _Predicted(RegressorMixin, BaseEstimator):
    """For a scorer, a model whose rows are its predictions."""

    def predict(self, X: Any) -> Any:
        return X


class RidgeCV(LeastSquares, linear_model.RidgeCV):
    """By `jc.linear.path`, or without a `cv` by each row's leverage, which leaves it out."""

    _supported: ClassVar = free("alphas fit_intercept scoring cv gcv_mode store_cv_results")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        (X, y), alphas = self._numbers(X, y), np.atleast_1d(np.asarray(self.alphas, float))
        weight = weights_of(X, sample_weight)
        if self.cv is None:
            scores = self._left_out_scores(X, y, weight, alphas)
        else:
            scores = np.mean(
                [self._fold_scores(*fold, alphas) for fold in _folds(self.cv, X, y, weight)], 0
            )
        self.alpha_, self.best_score_ = float(alphas[np.argmax(scores)]), float(np.max(scores))
        return self._solve(X, y, weight, l2=self.alpha_)

    def _fold_scores(self, train: Any, test: Any, alphas: Any) -> list[float]:
        path = self._run(
            linear.path, *train[:2], alphas, fit_bias=self.fit_intercept, sample_weight=train[2]
        )
        return [
            _score(
                self.scoring or "r2",
                _Predicted(),
                (test[0] @ w.T + b).reshape(test[1].shape),
                *test[1:],
            )
            for w, b in zip(*coefficients(path), strict=True)
        ]

    def _left_out_scores(self, X: Any, y: Any, weight: Any, alphas: Any) -> list[float]:
        # With few rows for each column the leverages are near 1, and need float64's digits.
        with jax.enable_x64(jax.config.read("jax_enable_x64") or 2 * X.shape[1] > X.shape[0]):
            axes = self._run(pca.fit, X, center=self.fit_intercept, sample_weight=weight)
            Z = np.asarray(axes.transform(X), float)[:, axes.variances > 0]
        w, Y = np.ones((len(Z), 1)) if weight is None else weight[:, None], y.reshape(len(y), -1)
        Y = Y - np.average(Y, 0, w[:, 0]) * self.fit_intercept
        squares, products, residuals = w * Z**2, Z.T @ (w * Y), []
        for alpha in alphas:
            gain = 1 / (squares.sum(0) + alpha)[:, None]
            leverage = squares @ gain + w / w.sum() * self.fit_intercept
            residuals.append(((Y - Z @ (gain * products)) / (1 - leverage)).reshape(y.shape))
        results = [
            (w.T * r.T**2).T.reshape(y.shape) if self.scoring is None else y - r for r in residuals
        ]
        if self.store_cv_results:
            self.cv_results_ = np.stack(results, -1)
        if self.scoring is None:
            return [-each.mean() for each in results]
        return [_score(self.scoring, _Predicted(), each, y, weight) for each in results]


class _NetCV(Penalised):
    _supported: ClassVar = free(f"l1_ratio eps n_alphas alphas cv verbose n_jobs {LASSO_OPTIONS}")

    _checks: ClassVar = {"accept_sparse": "csr"}  # the grid reads X before the library does

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training(X, y, y_numeric=True)
        y, weight = column_or_1d(y, warn=True), weights_of(X, sample_weight)
        ratios, folds = (
            np.atleast_1d(getattr(self, "l1_ratio", 1.0)),
            list(_folds(self.cv, X, y, weight)),
        )
        grid = np.array([self._grid(X, y, weight, ratio) for ratio in ratios])
        errors = np.array(
            [
                [self._errors(*fold, *own) for fold in folds]
                for own in zip(grid, ratios, strict=True)
            ]
        )
        best = np.unravel_index(errors.mean(1).argmin(), grid.shape)
        self.alpha_, self.mse_path_ = float(grid[best]), np.squeeze(errors.swapaxes(1, 2))
        self.alphas_ = grid if len(ratios) > 1 and not np.ndim(self.alphas) else grid[0]
        if not isinstance(self, linear_model.LassoCV):
            self.l1_ratio_ = ratios[best[0]]
        return self._solve_net(X, y, weight, self.alpha_, ratios[best[0]])

    def _grid(self, X: Any, y: Any, weight: Any, ratio: float) -> Any:
        if np.ndim(self.alphas):
            return np.sort(self.alphas)[::-1]
        if ratio == 0:
            raise ValueError("With l1_ratio=0 no penalty removes every column, so pass alphas.")
        counts = (self.alphas, getattr(self, "n_alphas", None), 100)
        pull = y - np.average(y, weights=weight) * self.fit_intercept
        pull = np.abs(X.T @ (pull * (1.0 if weight is None else weight)).astype(float)).max()
        most = max(pull / total_weight(X, weight) / ratio, np.finfo(float).resolution)
        return np.geomspace(
            most, most * self.eps, next(n for n in counts if isinstance(n, numbers.Integral))
        )

    def _errors(self, train: Any, test: Any, alphas: Any, ratio: float) -> Any:
        total = alphas * total_weight(train[0], train[2])
        path = self._run(
            linear.path, *train[:2], total * (1 - ratio), l1=total * ratio,
            fit_bias=self.fit_intercept, sample_weight=train[2], **self._limits(),
        )  # fmt: skip
        weights, bias = coefficients(path)
        residuals = test[0] @ weights[:, 0].T + bias.T - test[1][:, None]
        return np.average(residuals**2, 0, test[2])


class LassoCV(_NetCV, linear_model.LassoCV):
    """By `jc.linear.path`."""


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):
    """By `jc.linear.path`."""


class LogisticRegressionCV(LogisticBase, linear_model.LogisticRegressionCV):
    """By `jc.logistic.path`."""

    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    _supported: ClassVar = free(f"Cs l1_ratios cv scoring use_legacy_attributes {LOGISTIC_OPTIONS}")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        weight, unset = weights_of(X, sample_weight), isinstance(self.l1_ratios, str | None)
        self.Cs_ = np.asarray(self.Cs) if np.ndim(self.Cs) else np.logspace(-4, 4, self.Cs)
        ratios = np.atleast_1d(self._ratio(None if unset else self.l1_ratios))
        factors = self._class_factors(index, weight)  # of all the rows, as in scikit-learn
        found = [
            [self._along_path(*fold, ratio, factors) for ratio in ratios]
            for fold in _folds(self.cv, X, index, weight, labels=True)
        ]
        # Folds by ratios by Cs.
        scores, paths, n_iter = (
            np.array([[own[j] for own in fold] for fold in found]) for j in range(3)
        )
        place, ratio = np.unravel_index(scores.sum(0).T.argmax(), scores.shape[:0:-1])
        self._solve(X, index, weight, 1 / float(self.Cs_[place]), ratios[ratio])
        self.C_, self.l1_ratio_, self.l1_ratios_ = (
            float(self.Cs_[place]),
            float(ratios[ratio]),
            ratios,
        )
        self.scores_, self.coefs_paths_, self.n_iter_ = scores, paths, n_iter
        if getattr(self, "use_legacy_attributes", True):
            self._by_class(unset)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return _score(self._scoring(), self, X, y, sample_weight)

    def _scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _along_path(self, train: Any, test: Any, ratio: float, factors: Any) -> tuple[Any, ...]:
        X, options = self._problem(train[0])
        options["class_weight"] = factors
        path = self._run(
            logistic.path, X, train[1], (1 - ratio) / self.Cs_, l1=ratio / self.Cs_,
            sample_weight=train[2], **options,
        )  # fmt: skip
        (weights, bias), scored, scores = (
            self._coefficients(path),
            linear_model.LogisticRegression(),
            [],
        )
        scored.classes_ = self.classes_
        for scored.coef_, scored.intercept_ in zip(weights, bias, strict=True):
            scores.append(_score(self._scoring(), scored, test[0], self.classes_[test[1]], test[2]))
        table = np.concatenate([weights, bias[..., None]], -1) if self.fit_intercept else weights
        return scores, table, path.info.n_iter

    def _by_class(self, one_ratio: bool) -> None:
        """The attributes as scikit-learn has long laid them out."""

        def turned(values: Any) -> Any:
            return values[:, 0] if one_ratio else values.swapaxes(1, 2)

        classes = self.classes_[-len(self.coef_) :]
        self.scores_ = dict.fromkeys(classes, turned(self.scores_))
        self.coefs_paths_ = {
            label: turned(self.coefs_paths_[:, :, :, j]) for j, label in enumerate(classes)
        }
        self.n_iter_ = turned(self.n_iter_)[None]
        self.C_, self.l1_ratio_ = (
            np.full(len(classes), each) for each in (self.C_, self.l1_ratio_)
        )
