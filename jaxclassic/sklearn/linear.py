"""Linear, ridge and logistic regression."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import linear_model

from jaxclassic import linear, logistic
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import ANY, Adapter, Probabilistic, far_offset, origin_of


class _LeastSquares(Adapter):
    def _solve(self, X: Any, y: Any, sample_weight: Any, alpha: Any, keeps_column: bool) -> Self:
        X, y = self._training(X, y, multi_output=True, y_numeric=True)
        self._always_float64 = far_offset(y).any()
        if np.size(alpha) != 1:
            raise InputError("jaxclassic's Ridge takes one alpha for all targets.")
        model = self._run(
            linear.fit, X, y, l2=np.asarray(alpha).item(), sample_weight=sample_weight
        )
        weights = model.weights.astype(float).reshape(X.shape[1], -1)
        bias = (
            model.target_origin.on_host()
            + model.intercept.astype(float)
            - origin_of(model) @ weights
        )
        self.coef_ = (
            weights.T if y.ndim == 2 and (keeps_column or y.shape[1] > 1) else weights[:, 0]
        )
        self.intercept_ = bias if y.ndim == 2 else bias[0]
        return self

    def predict(self, X: Any) -> Any:
        values = self._call("predict", X)
        return values.reshape(len(values), *self.coef_.shape[:-1])


class LinearRegression(_LeastSquares, linear_model.LinearRegression):
    """By `jc.linear.fit`. It has no `rank_` or `singular_`."""

    _supported: ClassVar = {"copy_X": ANY, "n_jobs": ANY}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._solve(X, y, sample_weight, 0.0, keeps_column=True)


class Ridge(_LeastSquares, linear_model.Ridge):
    """By `jc.linear.fit`."""

    _supported: ClassVar = {
        "alpha": ANY,
        "copy_X": ANY,
        "random_state": ANY,
        "solver": ("cholesky", "svd"),
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._solve(X, y, sample_weight, self.alpha, keeps_column=False)
        self.n_iter_, self.solver_ = None, "cholesky"
        return self


class LogisticRegression(Probabilistic, linear_model.LogisticRegression):
    """By `jc.logistic.fit`. `tol` applies to the gradient on whitened columns."""

    _supported: ClassVar = {
        **dict.fromkeys(
            ["C", "alpha", "tol", "class_weight", "random_state", "max_iter", "verbose"], ANY
        ),
        "penalty": ("l2", None),
        "solver": ("newton-cholesky",),
        "n_jobs": ANY,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        model = self._run(
            logistic.fit, X, index,
            l2=self._l2(),
            solver="auto" if self.solver == "lbfgs" else "newton", tol=self.tol,
            max_iter=self.max_iter, class_weight=self._class_weights(),
            n_classes=len(self.classes_), sample_weight=sample_weight, progress=bool(self.verbose),
        )  # fmt: skip
        self.coef_ = np.atleast_2d(model.weights.T).astype(float)
        self.intercept_ = model.intercept - self.coef_ @ origin_of(model)
        self.n_iter_ = np.array([model.info.n_iter])
        return self

    def _l2(self) -> float:
        """scikit-learn 1.10 has `alpha` in place of `1 / C`, and leaves C as "deprecated"."""
        if isinstance(self.C, str):
            l2 = self.alpha
        elif getattr(self, "alpha", 1.0) != 1.0:
            raise InputError("Pass one of alpha and C.")
        else:
            l2 = 1 / self.C
        return 0.0 if getattr(self, "penalty", "l2") is None else l2

    def decision_function(self, X: Any) -> Any:
        return self._call("decision_function", X)
