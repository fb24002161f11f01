"""The two networks. As in scikit-learn, they do not scale their inputs."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import jax
import numpy as np
import optax
from sklearn import neural_network
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from jaxclassic import mlp, online
from jaxclassic._base.errors import InputError
from jaxclassic._data.origin import Origin
from jaxclassic.mlp.model import Layer
from jaxclassic.online.running import Moments
from jaxclassic.sklearn.adapter import (
    Adapter,
    Probabilistic,
    far_offset,
    free,
    means_and_variances,
    origin_of,
    weights_of,
)

_FREE = (
    "hidden_layer_sizes solver alpha batch_size learning_rate_init max_iter random_state tol "
    "warm_start verbose momentum nesterovs_momentum early_stopping validation_fraction "
    "beta_1 beta_2 epsilon"
)


@functools.cache
def _optimizer(name: str, *constants: Any) -> Any:
    """The same function for the same constants, so that a second fit compiles nothing."""
    return lambda rate: getattr(optax, name)(rate, *constants)


class _Network(Adapter):
    _supported: ClassVar = free(_FREE) | {"activation": ("tanh", "logistic")}

    def _is_stochastic(self) -> bool:
        return self.solver != "lbfgs"

    def _batch_rows(self, n_rows: int) -> int:
        size = 200 if self.batch_size == "auto" else self.batch_size
        return min(n_rows, size) if self._is_stochastic() else n_rows

    def _descent(self) -> dict[str, Any]:
        adam = ("adam", self.beta_1, self.beta_2, self.epsilon)
        constants = (
            adam if self.solver == "adam" else ("sgd", self.momentum, self.nesterovs_momentum)
        )
        return {"optimizer": _optimizer(*constants), "learning_rate": self.learning_rate_init}

    def _resumes(self) -> bool:
        resumes = self.warm_start and hasattr(self, "model_")
        if resumes and (self.early_stopping or not self._is_stochastic()):
            raise InputError(
                "jaxclassic's warm_start needs solver='adam' or 'sgd', and no early_stopping."
            )
        return resumes

    def _go_on(self, X: Any, y: Any, sample_weight: Any, epochs: int, **outputs: Any) -> Self:
        """More epochs, by the online learner. A first call starts it from any earlier `fit`."""
        weight, n_rows, size = (
            weights_of(X, sample_weight),
            X.shape[0],
            self._batch_rows(X.shape[0]),
        )
        if getattr(self, "_learner", None) is None:
            self._learner, self._draws = (
                self._new_learner(**outputs),
                np.random.default_rng(self._key()),
            )
        # Its optimiser is a function, which pickle cannot hold, so only the arrays are kept.
        state, curve = (
            dataclasses.replace(self._learner, optimizer=self._descent()["optimizer"]),
            getattr(self, "loss_curve_", []),
        )
        for epoch in range(epochs):
            order, costs = self._draws.permutation(n_rows), []
            for rows in np.split(order, range(size, n_rows, size)):
                # scikit-learn's penalty is for a batch, and the learner's for all rows so far.
                l2 = self.alpha * (state.n_seen + len(rows)) / len(rows)
                state = dataclasses.replace(state, l2=np.asarray(l2, state.l2.dtype))
                state = online.mlp.update(
                    state, X[rows], y[rows], sample_weight=None if weight is None else weight[rows]
                )
                costs.append(float(state.cost) * len(rows))
            curve = [*curve, sum(costs) / n_rows]
            if epoch > 10 and min(curve[-11:]) > min(curve[:-11]) - self.tol:
                break
        self._learner = dataclasses.replace(jax.device_get(state), optimizer="adam")
        self._describe(
            self._run(lambda: state.model), curve, getattr(self, "t_", 0) + (epoch + 1) * n_rows
        )
        self.n_iter_ = epoch + 1
        return self

    def _design(self) -> dict[str, Any]:
        return {
            "hidden": self.hidden_layer_sizes,
            "activation": self.activation.replace("logistic", "sigmoid"),
        }

    def _new_learner(self, **outputs: Any) -> Any:
        state = online.mlp.init(
            self.n_features_in_, **outputs, **self._design(), **self._descent(), key=self._key()
        )
        if not hasattr(self, "model_"):
            return state
        (n_rows, (mean, variance), targets), weights, biases = (
            self._seen,
            list(self.coefs_),
            list(self.intercepts_),
        )
        weights[0], biases[0] = (
            weights[0] * np.sqrt(variance)[:, None],
            biases[0] + mean @ weights[0],
        )
        if targets is not None:
            unit = np.where(targets[1] > 0, np.sqrt(targets[1]), 1)
            weights[-1], biases[-1] = weights[-1] / unit, (biases[-1] - targets[0]) / unit
        layers = jax.tree.map(
            lambda leaf: leaf.astype(state.l2.dtype), tuple(map(Layer, weights, biases))
        )
        return dataclasses.replace(
            state,
            layers=layers,
            seen=state.seen.at[0].set(n_rows),
            inputs=Moments.known(n_rows, mean, variance),
            targets=targets and Moments.known(n_rows, *targets),
        )

    def _describe(self, model: Any, curve: list[float], n_seen: int) -> None:
        self.coefs_ = [layer.weights.astype(float) for layer in model.layers]
        self.intercepts_ = [layer.bias.astype(float) for layer in model.layers]
        self.coefs_[0] /= model.scale[:, None]
        self.intercepts_[0] -= (origin_of(model) + model.centre) @ self.coefs_[0]
        self.out_activation_ = "softmax" if len(self.intercepts_[-1]) > 1 else "logistic"
        if isinstance(model, mlp.MLPRegressor):
            targets_origin = 0 if model.target_origin is None else model.target_origin.on_host()
            self.coefs_[-1] *= model.target_scale[None]
            self.intercepts_[-1] *= model.target_scale
            self.intercepts_[-1] += targets_origin + model.target_centre.astype(float)
            self.out_activation_ = "identity"
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.loss_curve_, self.loss_, self.t_ = curve, curve[-1] if curve else np.nan, n_seen
        self.best_loss_ = None if self.early_stopping else min(curve, default=np.nan)

    def _train(self, fit: Any, X: Any, y: Any, **options: Any) -> Any:
        n_rows, stochastic, size = X.shape[0], self._is_stochastic(), self._batch_rows(X.shape[0])
        if stochastic:
            options |= self._descent() | {
                "batch_size": size,
                "early_stopping": self.validation_fraction if self.early_stopping else None,
            }
        return self._run(
            fit, X, y, **self._design(), scale=False, key=self._key(),
            l2=self.alpha * n_rows / size,  # scikit-learn divides the penalty by the batch's rows
            solver="sgd" if stochastic else "lbfgs", max_iter=self.max_iter, tol=self.tol,
            progress=bool(self.verbose), **options,
        )  # fmt: skip

    def _finish(self, model: Any, X: Any, y: Any = None) -> Self:
        self.model_, self._learner, self.n_iter_ = model, None, model.info.n_iter
        self._describe(model, model.info.history[1:].tolist(), self.n_iter_ * X.shape[0])
        self.loss_ = float(model.info.objective)
        targets = None if y is None else means_and_variances(y.reshape(len(y), -1))
        self._seen = X.shape[0], means_and_variances(X[:: X.shape[0] // 2000 + 1]), targets
        return self


class MLPClassifier(_Network, Probabilistic, neural_network.MLPClassifier):
    """By `jc.mlp.fit_classifier`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self._resumes():
            return self._more(X, y, sample_weight, self.max_iter)
        X, index = self._labelled(X, y)
        options = {"n_classes": len(self.classes_), "sample_weight": sample_weight}
        return self._finish(self._train(mlp.fit_classifier, X, index, **options), X)

    @available_if(_Network._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch, by `jc.online.mlp`. The first call needs all of the `classes`."""
        if not hasattr(self, "model_"):
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            self.classes_ = unique_labels(classes)
        return self._more(X, y, sample_weight, 1)

    def _more(self, X: Any, y: Any, sample_weight: Any, epochs: int) -> Self:
        X, y = self._training(X, y, reset=not hasattr(self, "model_"))
        if not (known := np.isin(y, self.classes_)).all():
            raise InputError(f"y holds {y[known.argmin()]}, and the classes are {self.classes_}.")
        index = np.searchsorted(self.classes_, y)
        return self._go_on(X, index, sample_weight, epochs, classes=len(self.classes_))


class MLPRegressor(_Network, neural_network.MLPRegressor):
    """By `jc.mlp.fit_regressor`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self._resumes():
            return self._more(X, y, sample_weight, self.max_iter)
        X, y = self._training(X, y, multi_output=True, y_numeric=True)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        # The last bias starts at a far offset, which no number of small steps would reach.
        offset = far_offset(y)
        model = self._train(mlp.fit_regressor, X, y - offset, sample_weight=sample_weight)
        with jax.enable_x64(self._float64):
            origin = Origin.near(model.target_origin.on_host() + offset)
        self._always_float64 = offset.any()
        return self._finish(dataclasses.replace(model, target_origin=origin), X, y)

    @available_if(_Network._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch, by `jc.online.mlp`."""
        return self._more(X, y, sample_weight, 1)

    def _more(self, X: Any, y: Any, sample_weight: Any, epochs: int) -> Self:
        first = not hasattr(self, "model_")
        X, y = self._training(X, y, multi_output=True, y_numeric=True, reset=first)
        return self._go_on(X, y, sample_weight, epochs, targets=y.size // len(y))

    def predict(self, X: Any) -> Any:
        return self._call("predict", X)
