"""Logistic regression."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.special
from sklearn import linear_model

from jaxclassic import logistic
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Probabilistic, coefficients, free, with_constant

LOGISTIC_OPTIONS = (
    "penalty dual tol fit_intercept intercept_scaling class_weight random_state solver max_iter "
    "verbose n_jobs"
)


class LogisticBase(Probabilistic):
    def decision_function(self, X: Any) -> Any:
        return self._call("decision_function", X)

    def predict_log_proba(self, X: Any) -> Any:
        logs = super().predict_log_proba(X)
        if self.model_.multiclass == "softmax" or len(self.classes_) == 2:
            return logs
        return scipy.special.log_softmax(scipy.special.log_expit(self.decision_function(X)), 1)

    def _solve(self, X: Any, index: Any, sample_weight: Any, strength: float, ratio: float) -> Self:
        X, options = self._problem(X)
        model = self._run(
            logistic.fit, X, index, l1=strength * ratio, l2=strength * (1 - ratio),
            sample_weight=sample_weight, progress=bool(self.verbose), **options,
        )  # fmt: skip
        self.coef_, self.intercept_ = self._coefficients(model)
        self.n_iter_ = np.array([model.info.n_iter])
        if self._penalises_bias:
            self._run(
                logistic.from_params, self.coef_[0] if len(self.coef_) == 1 else self.coef_.T,
                self.intercept_.squeeze(), multiclass=model.multiclass,
            )  # fmt: skip
        return self

    @property
    def _penalises_bias(self) -> bool:
        """LIBLINEAR does, as the weight of a constant column, and so has another optimum."""
        return self.solver == "liblinear" and self.fit_intercept

    def _problem(self, X: Any) -> tuple[Any, dict[str, Any]]:
        return with_constant(X, self.intercept_scaling) if self._penalises_bias else X, {
            "fit_bias": self.fit_intercept and not self._penalises_bias,
            "multiclass": "one_vs_all" if self.solver == "liblinear" else "softmax",
            "class_weight": self._class_weights(),
            "n_classes": len(self.classes_),
            "tol": self.tol,
            "max_iter": max(self.max_iter, 1),
        }

    def _coefficients(self, model: Any) -> tuple[Any, Any]:
        weights, bias = coefficients(model)
        if self._penalises_bias:
            return weights[..., :-1], weights[..., -1] * self.intercept_scaling
        return weights, bias

    def _ratio(self, given: Any) -> Any:
        """The share of L1. `penalty` decides it in scikit-learn before 1.8."""
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and given is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio.")
        return {"l1": 1.0, "l2": 0.0}.get(penalty, 0.0 if given is None else given)


class LogisticRegression(LogisticBase, linear_model.LogisticRegression):
    """By `jc.logistic.fit`, whatever the `solver`. `tol` applies to scaled columns."""

    _supported: ClassVar = free(f"C alpha l1_ratio warm_start {LOGISTIC_OPTIONS}")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        return self._solve(X, index, sample_weight, self._strength(), self._ratio(self.l1_ratio))

    def _strength(self) -> float:
        """scikit-learn 1.10 has `alpha` in place of `1 / C`, and leaves C as "deprecated"."""
        if isinstance(self.C, str):
            strength = self.alpha
        elif getattr(self, "alpha", 1.0) != 1.0:
            raise InputError("Pass one of alpha and C.")
        else:
            strength = 1 / self.C
        return 0.0 if getattr(self, "penalty", "l2") is None else strength
