"""The two networks. As in scikit-learn, they do not scale their inputs."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import jax
import optax
from sklearn import neural_network
from sklearn.utils import column_or_1d

from jaxclassic import mlp
from jaxclassic._data.origin import Origin
from jaxclassic.sklearn.adapter import (
    ANY,
    Adapter,
    Probabilistic,
    far_offset,
    origin_of,
    unsupported,
)

_FREE = (
    "hidden_layer_sizes solver alpha batch_size learning_rate_init max_iter random_state tol "
    "verbose momentum nesterovs_momentum early_stopping validation_fraction beta_1 beta_2 epsilon"
)


@functools.cache
def _optimizer(name: str, *constants: Any) -> Any:
    """The same function for the same constants, so that a second fit compiles nothing."""
    return lambda rate: getattr(optax, name)(rate, *constants)


class _Network(Adapter):
    _supported: ClassVar = {**dict.fromkeys(_FREE.split(), ANY), "activation": ("tanh", "logistic")}

    partial_fit = unsupported("partial_fit", "See jaxclassic.online.mlp.")

    def _train(self, fit: Any, X: Any, y: Any, **options: Any) -> Any:
        n_rows, stochastic = X.shape[0], self.solver != "lbfgs"
        size = (
            min(n_rows, 200 if self.batch_size == "auto" else self.batch_size)
            if stochastic
            else n_rows
        )
        if stochastic:
            adam = ("adam", self.beta_1, self.beta_2, self.epsilon)
            options |= {
                "optimizer": _optimizer(*adam)
                if self.solver == "adam"
                else _optimizer("sgd", self.momentum, self.nesterovs_momentum),
                "learning_rate": self.learning_rate_init,
                "batch_size": size,
                "early_stopping": self.validation_fraction if self.early_stopping else None,
            }
        model = self._run(
            fit, X, y, hidden=self.hidden_layer_sizes, scale=False, key=self._key(),
            activation=self.activation.replace("logistic", "sigmoid"),
            l2=self.alpha * n_rows / size,  # scikit-learn divides the penalty by the batch's rows
            solver="sgd" if stochastic else "lbfgs", max_iter=self.max_iter, tol=self.tol,
            progress=bool(self.verbose), **options,
        )  # fmt: skip
        self.coefs_ = [layer.weights.astype(float) for layer in model.layers]
        self.intercepts_ = [layer.bias.astype(float) for layer in model.layers]
        self.intercepts_[0] -= (origin_of(model) + model.centre) @ self.coefs_[0]
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.n_iter_, self.loss_ = model.info.n_iter, float(model.info.objective)
        self.loss_curve_ = model.info.history[1:].tolist()
        self.best_loss_ = None if self.early_stopping else min(self.loss_curve_, default=self.loss_)
        self.t_ = self.n_iter_ * n_rows
        return model


class MLPClassifier(_Network, Probabilistic, neural_network.MLPClassifier):
    """By `jc.mlp.fit_classifier`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index = self._labelled(X, y)
        self._train(
            mlp.fit_classifier, X, index, n_classes=len(self.classes_), sample_weight=sample_weight
        )
        self.out_activation_ = "softmax" if len(self.classes_) > 2 else "logistic"
        return self


class MLPRegressor(_Network, neural_network.MLPRegressor):
    """By `jc.mlp.fit_regressor`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._training(X, y, multi_output=True, y_numeric=True)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        # The last bias starts at a far offset, which no number of small steps would reach.
        offset = far_offset(y)
        model = self._train(mlp.fit_regressor, X, y - offset, sample_weight=sample_weight)
        with jax.enable_x64(self._float64):
            origin = Origin.near(model.target_origin.on_host() + offset)
        self.model_ = dataclasses.replace(model, target_origin=origin)
        self.intercepts_[-1] += origin.on_host() + model.target_centre.astype(float)
        self._always_float64 = offset.any()
        self.out_activation_ = "identity"
        return self

    def predict(self, X: Any) -> Any:
        return self._call("predict", X)
