"""Logistic regression."""

from typing import ClassVar, Literal, Self

import numpy as np
import scipy.special
from numpy.typing import ArrayLike
from sklearn import linear_model

from jaxclassic import logistic
from jaxclassic._base.errors import InputError
from jaxclassic.sklearn.adapter import Probabilistic, free
from jaxclassic.sklearn.arrays import (
    Examples,
    Floats,
    Input,
    Matrix,
    Weights,
    coefficients,
    n_iter_of,
    weights_of,
    with_constant,
)

LOGISTIC_OPTIONS = (
    "penalty dual tol fit_intercept intercept_scaling class_weight random_state solver max_iter "
    "verbose n_jobs"
)


class LogisticBase(Probabilistic[logistic.Logistic]):
    _assignable = ("coef_", "intercept_")

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fit the coefficients.

        Args:
            X: rows by features, dense or sparse.
            y: each row's class.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, y has only one class, or a parameter's value is
                not supported.
        """
        rows, index = self._labelled(X, y)
        self._fit(Examples(rows, index, weights_of(rows, sample_weight)))
        return self

    def decision_function(self, X: Input) -> Floats:
        """Give the linear scores, from which the probabilities come.

        Args:
            X: rows by features.

        Returns:
            With two classes, each row's log odds of the second. Otherwise rows by `classes_`.
        """
        return self._call("decision_function", X)

    def _fit(self, examples: Examples) -> None:
        raise NotImplementedError

    def _log_probabilities(self, scores: Floats) -> Floats:
        if scores.ndim == 2 and self._model.multiclass == "one_vs_all":
            scores = scipy.special.log_expit(scores)
        return super()._log_probabilities(scores)

    def _from_attributes(self, *arrays: Floats) -> logistic.Logistic:
        weights, bias = np.atleast_2d(arrays[0]), arrays[1]
        return logistic.from_params(
            weights[0] if len(weights) == 1 else weights.T,
            bias.squeeze(),
            multiclass=self._multiclass,
        )

    def _solve(self, examples: Examples, strength: float, ratio: float) -> None:
        X, options = self._problem(examples.X)
        model = self._run(
            logistic.fit, X, examples.y, l1=strength * ratio, l2=strength * (1 - ratio),
            sample_weight=examples.weight, progress=bool(self.verbose), **options,
        )  # fmt: skip
        self.coef_, self.intercept_ = self._coefficients(model)
        self.n_iter_ = np.array([n_iter_of(model)])
        if self._penalises_bias:
            model = self._run(self._from_attributes, self.coef_, self.intercept_)
        self._keep(model)

    @property
    def _multiclass(self) -> Literal["softmax", "one_vs_all"]:
        return "one_vs_all" if self.solver == "liblinear" else "softmax"

    @property
    def _penalises_bias(self) -> bool:
        """LIBLINEAR does, as the weight of a constant column, and so has another optimum."""
        return self.solver == "liblinear" and self.fit_intercept

    @property
    def _constant(self) -> float:
        """That column's value. scikit-learn 1.10 leaves the parameter as "deprecated"."""
        return 1.0 if isinstance(self.intercept_scaling, str) else self.intercept_scaling

    def _problem(self, X: Matrix) -> tuple[Matrix, dict[str, object]]:
        return with_constant(X, self._constant) if self._penalises_bias else X, {
            "fit_bias": self.fit_intercept and not self._penalises_bias,
            "multiclass": self._multiclass,
            "class_weight": self._class_weights(),
            "n_classes": len(self.classes_),
            "tol": self.tol,
            "max_iter": max(self.max_iter, 1),
        }

    def _coefficients(self, model: logistic.Logistic) -> tuple[Floats, Floats]:
        weights, bias = coefficients(model)
        if self._penalises_bias:
            return weights[..., :-1], weights[..., -1] * self._constant
        return weights, bias

    def _ratios(self, given: ArrayLike | None) -> Floats:
        """The shares of L1. `penalty` decides them in scikit-learn before 1.8."""
        penalty = getattr(self, "penalty", "deprecated")
        if penalty == "elasticnet" and given is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio.")
        ratios = {"l1": 1.0, "l2": 0.0}.get(penalty, 0.0 if given is None else given)
        return np.array(ratios, float, ndmin=1)


class LogisticRegression(LogisticBase, linear_model.LogisticRegression):
    """Logistic and softmax regression, fitted by `jc.logistic.fit`.

    Its `model_` is a `jc.logistic.Logistic`, whose classes are the indices into `classes_`.

    Args:
        C, alpha, l1_ratio, penalty: the penalty, as the installed scikit-learn defines it. From
            1.10 it has `alpha`, which is `1 / C`.
        fit_intercept, class_weight: as in scikit-learn.
        solver, intercept_scaling: only "liblinear" changes the answer. As in scikit-learn, it
            penalises the intercept as the weight of a constant column. It fits each class against
            the rest.
        max_iter, tol: when to stop. `tol` applies to whitened columns, so unscaled data converge.
        verbose: whether to show a progress bar.
        dual, random_state, n_jobs: they have no effect.
        warm_start: whether to start from the last fit's coefficients.

    Example:
        >>> import jaxclassic as jc
        >>> from jaxclassic.sklearn import LogisticRegression
        >>> X, species = jc.datasets.load_iris()
        >>> print(LogisticRegression().fit(X, species).predict([[6.5, 3.0, 5.5, 2.0]]))
        ['virginica']
    """

    _supported: ClassVar = free(f"C alpha l1_ratio warm_start {LOGISTIC_OPTIONS}")

    def _fit(self, examples: Examples) -> None:
        self._solve(examples, self._strength(), self._ratios(self.l1_ratio).item())

    def _strength(self) -> float:
        """scikit-learn 1.10 has `alpha` in place of `1 / C`, and leaves C as "deprecated"."""
        if isinstance(self.C, str):
            strength = self.alpha
        elif getattr(self, "alpha", 1.0) != 1.0:
            raise InputError("Pass one of alpha and C.")
        else:
            strength = 1 / self.C
        return 0.0 if getattr(self, "penalty", "l2") is None else strength
