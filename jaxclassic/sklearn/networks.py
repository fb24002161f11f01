"""The two networks. As in scikit-learn, they do not scale their inputs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self, TypedDict, TypeVar, cast

import jax
import numpy as np
import optax
from numpy.typing import ArrayLike
from sklearn import neural_network
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from jaxclassic import mlp, online
from jaxclassic._base.errors import InputError
from jaxclassic._data.origin import Origin
from jaxclassic.mlp.model import Layer
from jaxclassic.online.mlp import NetworkLearner
from jaxclassic.online.running import Moments
from jaxclassic.sklearn.adapter import Adapter, Probabilistic, free
from jaxclassic.sklearn.arrays import (
    Examples,
    Floats,
    Input,
    Weights,
    dense,
    far_offset,
    means_and_variances,
    n_iter_of,
    origin_of,
    weights_of,
)

N = TypeVar("N", bound=mlp.MLPClassifier | mlp.MLPRegressor)
Optimizer = Callable[[optax.ScalarOrSchedule], optax.GradientTransformation]

_FREE = (
    "hidden_layer_sizes solver alpha batch_size learning_rate_init max_iter random_state tol "
    "warm_start verbose momentum nesterovs_momentum early_stopping validation_fraction "
    "beta_1 beta_2 epsilon"
)
# scikit-learn reads these parameters only with these solvers.
_READ_BY = {
    "learning_rate": ("sgd",),
    "power_t": ("sgd",),
    "shuffle": ("sgd", "adam"),
    "n_iter_no_change": ("sgd", "adam"),
    "max_fun": ("lbfgs",),
}


class _Design(TypedDict):
    hidden: tuple[int, ...]
    activation: Literal["relu", "tanh", "sigmoid"]


class _Descent(TypedDict):
    optimizer: Optimizer
    learning_rate: float


class _Seen(NamedTuple):
    """The means and variances from which the online learner goes on."""

    n_rows: int
    inputs: tuple[Floats, Floats]
    targets: tuple[Floats, Floats] | None


@functools.cache
def _optimizer(name: str, *constants: float) -> Optimizer:
    """The same function for the same constants, so that a second fit compiles nothing."""
    return lambda rate: getattr(optax, name)(rate, *constants)


class _Network(Adapter[N]):
    _supported: ClassVar = free(_FREE) | {"activation": ("tanh", "logistic")}
    _assignable = ("coefs_", "intercepts_")
    _learner: NetworkLearner | None = None
    _seen: _Seen

    def _allows(self, name: str, value: object) -> bool:
        return self.solver not in _READ_BY.get(name, (self.solver,))

    def _attributes(self) -> list[Floats]:
        if not all(hasattr(self, name) for name in self._assignable):
            return []
        return [dense(part) for part in (*self.coefs_, *self.intercepts_)]

    def _from_attributes(self, *arrays: Floats) -> N:
        self._learner, n_layers = None, len(arrays) // 2  # so that `partial_fit` starts from these
        model = mlp.from_params(
            arrays[:n_layers], arrays[n_layers:], activation=self._design()["activation"],
            output="linear" if isinstance(self, MLPRegressor) else "softmax",
        )  # fmt: skip
        return cast(N, model)

    def _is_stochastic(self) -> bool:
        return self.solver != "lbfgs"

    def _batch_rows(self, n_rows: int) -> int:
        size = 200 if self.batch_size == "auto" else self.batch_size
        return min(n_rows, size) if self._is_stochastic() else n_rows

    def _design(self) -> _Design:
        activation = self.activation.replace("logistic", "sigmoid")
        return {"hidden": self.hidden_layer_sizes, "activation": activation}

    def _descent(self) -> _Descent:
        if self.solver == "adam":
            optimizer = _optimizer("adam", self.beta_1, self.beta_2, self.epsilon)
        else:
            optimizer = _optimizer("sgd", self.momentum, self.nesterovs_momentum)
        return {"optimizer": optimizer, "learning_rate": self.learning_rate_init}

    def _is_fitted(self) -> bool:
        """Asking for the model also takes up any coefficients that the user has assigned."""
        return hasattr(self, "model_")

    def _resumes(self) -> bool:
        resumes = self.warm_start and self._is_fitted()
        if resumes and (self.early_stopping or not self._is_stochastic()):
            raise InputError(
                "jaxclassic's warm_start needs solver='adam' or 'sgd', and no early_stopping."
            )
        return resumes

    def _run_epochs(self, examples: Examples, epochs: int) -> None:
        """More epochs, by the online learner. A first call starts it from any earlier `fit`."""
        if self._learner is None:
            self._learner, self._draws = (
                self._new_learner(examples),
                np.random.default_rng(self._key()),
            )
        # Its optimiser is a function, which pickle cannot hold, so only the arrays are kept.
        state = dataclasses.replace(self._learner, optimizer=self._descent()["optimizer"])
        curve, n_rows = list(getattr(self, "loss_curve_", [])), len(examples.y)
        size = self._batch_rows(n_rows)
        for epoch in range(epochs):
            order, costs = self._draws.permutation(n_rows), []
            for rows in np.split(order, range(size, n_rows, size)):
                # scikit-learn's penalty is for a batch, and the learner's for all rows so far.
                l2 = self.alpha * (state.n_seen + len(rows)) / len(rows)
                state = dataclasses.replace(state, l2=jax.device_put(state.l2.dtype.type(l2)))
                X, y, weight = examples.take(rows)
                state = online.mlp.update(state, X, y, sample_weight=weight)
                costs.append(float(state.cost) * len(rows))
            curve.append(sum(costs) / n_rows)
            if epoch > 10 and min(curve[-11:]) > min(curve[:-11]) - self.tol:
                break
        model = cast(N, self._run(lambda: state.model))
        self._describe(model, curve, getattr(self, "t_", 0) + (epoch + 1) * n_rows)
        self._learner = dataclasses.replace(jax.device_get(state), optimizer="adam")
        self.n_iter_, self._seen = epoch + 1, _moments_of(model, state.n_seen)

    def _new_learner(self, examples: Examples) -> NetworkLearner:
        regresses = isinstance(self, MLPRegressor)
        state = online.mlp.init(
            examples.X.shape[1], None if regresses else len(self.classes_),
            targets=examples.y.size // len(examples.y) if regresses else None,
            **self._design(), **self._descent(), key=self._key(),
        )  # fmt: skip
        if not self._is_fitted():
            return state
        n_rows, (mean, variance), targets = getattr(self, "_seen", None) or self._moments(examples)
        weights, biases = list(self.coefs_), list(self.intercepts_)
        biases[0] = biases[0] + mean @ weights[0]
        weights[0] = weights[0] * np.sqrt(variance)[:, None]
        if targets is not None:
            unit = np.where(targets[1] > 0, np.sqrt(targets[1]), 1)
            weights[-1], biases[-1] = weights[-1] / unit, (biases[-1] - targets[0]) / unit
        layers = tuple(map(Layer._make, zip(weights, biases, strict=True)))
        return dataclasses.replace(
            state,
            layers=jax.tree.map(lambda leaf: leaf.astype(state.l2.dtype), layers),
            seen=state.seen.at[0].set(n_rows),
            inputs=Moments.known(n_rows, mean, variance),
            targets=None if targets is None else Moments.known(n_rows, *targets),
        )

    def _moments(self, examples: Examples) -> _Seen:
        X, y, _ = examples
        regresses = isinstance(self, MLPRegressor)
        targets = means_and_variances(y.reshape(len(y), -1).astype(float)) if regresses else None
        return _Seen(len(y), means_and_variances(X[:: len(y) // 2000 + 1]), targets)

    def _describe(self, model: N, curve: list[float], n_seen: int) -> None:
        self.coefs_ = [np.array(layer.weights, float) for layer in model.layers]
        self.intercepts_ = [np.array(layer.bias, float) for layer in model.layers]
        self.coefs_[0] /= dense(model.scale)[:, None]
        self.intercepts_[0] -= (origin_of(model) + dense(model.centre)) @ self.coefs_[0]
        self.out_activation_ = "softmax" if len(self.intercepts_[-1]) > 1 else "logistic"
        if isinstance(model, mlp.MLPRegressor):
            self.coefs_[-1] *= dense(model.target_scale)[None]
            self.intercepts_[-1] *= dense(model.target_scale)
            self.intercepts_[-1] += _target_mean(model)
            self.out_activation_ = "identity"
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.loss_curve_, self.loss_, self.t_ = curve, curve[-1] if curve else np.nan, n_seen
        self.best_loss_ = None if self.early_stopping else min(curve, default=np.nan)
        self._keep(model)

    def _train(self, fit: Callable[..., N], examples: Examples, **options: object) -> N:
        X, y, weight = examples
        stochastic, size = self._is_stochastic(), self._batch_rows(len(y))
        if stochastic:
            held_out = self.validation_fraction if self.early_stopping else None
            options |= {**self._descent(), "batch_size": size, "early_stopping": held_out}
        return self._run(
            fit, X, y, **self._design(), scale=False, key=self._key(), sample_weight=weight,
            l2=self.alpha * len(y) / size,  # scikit-learn divides the penalty by the batch's rows
            solver="sgd" if stochastic else "lbfgs", max_iter=self.max_iter, tol=self.tol,
            progress=bool(self.verbose), **options,
        )  # fmt: skip

    def _finish(self, model: N, examples: Examples) -> None:
        assert model.info is not None
        self._learner, self.n_iter_, self._seen = None, n_iter_of(model), self._moments(examples)
        self._describe(model, model.info.history[1:].tolist(), self.n_iter_ * len(examples.y))
        self.loss_ = float(model.info.objective)


def _target_mean(model: mlp.MLPRegressor) -> Floats:
    origin = 0 if model.target_origin is None else model.target_origin.on_host()
    return origin + dense(model.target_centre)


def _moments_of(model: mlp.MLPClassifier | mlp.MLPRegressor, n_rows: int) -> _Seen:
    """Those that an online learner's model standardises by."""
    inputs = origin_of(model) + dense(model.centre), dense(model.scale) ** 2
    if isinstance(model, mlp.MLPRegressor):
        return _Seen(n_rows, inputs, (_target_mean(model), dense(model.target_scale) ** 2))
    return _Seen(n_rows, inputs, None)


class MLPClassifier(
    _Network[mlp.MLPClassifier], Probabilistic[mlp.MLPClassifier], neural_network.MLPClassifier
):
    """A neural network that predicts one class for each row, fitted by `jc.mlp.fit_classifier`.

    Its `model_` is a `jc.mlp.MLPClassifier`, whose classes are the indices into `classes_`. It has
    no `validation_scores_`.

    Args:
        hidden_layer_sizes, alpha: the layers and the L2 penalty, as in scikit-learn.
        activation: "relu", "tanh" or "logistic". "identity" is refused.
        solver, batch_size, learning_rate_init: the optimiser, as in scikit-learn.
        momentum, nesterovs_momentum, beta_1, beta_2, epsilon: its constants, as in scikit-learn.
        max_iter, tol: the most epochs, and the least fall of the cost that counts. Training waits
            300 updates as well as 10 epochs for such a fall.
        early_stopping, validation_fraction: whether to stop by rows that are held out, and their
            share. It goes by their cost, where scikit-learn goes by their score.
        warm_start: whether `fit` goes on from the last fit, as `partial_fit` does. It is refused
            with "lbfgs" or `early_stopping`.
        random_state: the seed, which draws other numbers than scikit-learn's.
        verbose: whether to show a progress bar.
        learning_rate, power_t, shuffle, n_iter_no_change, max_fun: any value but the default is
            refused, if scikit-learn would read it with this `solver`.

    Example:
        >>> from jaxclassic.sklearn import MLPClassifier
        >>> X, xnor = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 0, 0, 1]
        >>> network = MLPClassifier((16,), solver="lbfgs", random_state=0).fit(X, xnor)
        >>> network.predict(X).tolist()
        [1, 0, 0, 1]
    """

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Train the network.

        Args:
            X: rows by features.
            y: each row's class. Several labels for a row are refused.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, y has only one class, or a parameter's value is
                not supported.
        """
        if self._resumes():
            return self._resume(X, y, sample_weight, self.max_iter)
        rows, index = self._labelled(X, y)
        examples = Examples(rows, index, weights_of(rows, sample_weight))
        model = self._train(mlp.fit_classifier, examples, n_classes=len(self.classes_))
        self._finish(model, examples)
        return self

    @available_if(_Network._is_stochastic)
    def partial_fit(
        self,
        X: Input,
        y: ArrayLike,
        sample_weight: Weights = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch, by `jc.online.mlp`, which standardises the columns inside.

        Args:
            X, y, sample_weight: as in `fit`.
            classes: all the classes that y will ever hold. The first call needs them.

        Returns:
            The estimator.

        Raises:
            ValueError: if the first call has no `classes`, or y holds another class.
        """
        if not self._is_fitted():
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            self.classes_ = unique_labels(classes)
        return self._resume(X, y, sample_weight, 1)

    def _resume(self, X: Input, y: ArrayLike, sample_weight: Weights, epochs: int) -> Self:
        rows, labels = self._rows_and_targets(X, y, reset=not self._is_fitted())
        if not (known := np.isin(labels, self.classes_)).all():
            stranger = labels[known.argmin()]
            raise InputError(f"y holds {stranger}, and the classes are {self.classes_}.")
        index = np.searchsorted(self.classes_, labels)
        self._run_epochs(Examples(rows, index, weights_of(rows, sample_weight)), epochs)
        return self


class MLPRegressor(_Network[mlp.MLPRegressor], neural_network.MLPRegressor):
    """A neural network that predicts numbers, fitted by `jc.mlp.fit_regressor`.

    If a target lies over 100 deviations from zero, the last bias starts at its mean. Its `model_`
    is a `jc.mlp.MLPRegressor`. It has no `validation_scores_`.

    Args:
        loss: any but "squared_error" is refused.
        hidden_layer_sizes, alpha: the layers and the L2 penalty, as in scikit-learn.
        activation: "relu", "tanh" or "logistic". "identity" is refused.
        solver, batch_size, learning_rate_init: the optimiser, as in scikit-learn.
        momentum, nesterovs_momentum, beta_1, beta_2, epsilon: its constants, as in scikit-learn.
        max_iter, tol: the most epochs, and the least fall of the cost that counts. Training waits
            300 updates as well as 10 epochs for such a fall.
        early_stopping, validation_fraction: whether to stop by rows that are held out, and their
            share. It goes by their cost, where scikit-learn goes by their score.
        warm_start: whether `fit` goes on from the last fit, as `partial_fit` does. It is refused
            with "lbfgs" or `early_stopping`.
        random_state: the seed, which draws other numbers than scikit-learn's.
        verbose: whether to show a progress bar.
        learning_rate, power_t, shuffle, n_iter_no_change, max_fun: any value but the default is
            refused, if scikit-learn would read it with this `solver`.

    Example:
        >>> from jaxclassic.sklearn import MLPRegressor
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 2, 2, 1]
        >>> network = MLPRegressor(hidden_layer_sizes=(16,), solver="lbfgs", random_state=0)
        >>> network.fit(X, y).predict(X).round().tolist()
        [1.0, 2.0, 2.0, 1.0]
    """

    def fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Train the network.

        Args:
            X: rows by features.
            y: a number for each row, or for each row and target.
            sample_weight: how much each row counts.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or a parameter's value is not supported.
        """
        if self._resumes():
            return self._resume(X, y, sample_weight, self.max_iter)
        rows, targets = self._rows_and_targets(X, y, multi_output=True, y_numeric=True)
        targets = column_or_1d(targets, warn=True) if targets.shape[1:] == (1,) else targets
        examples = Examples(rows, targets, weights_of(rows, sample_weight))
        # The last bias starts at a far offset, which no number of small steps would reach.
        offset = far_offset(targets)
        model = self._train(mlp.fit_regressor, examples._replace(y=targets - offset))
        assert model.target_origin is not None
        with jax.enable_x64(self._float64):
            origin = Origin.near(model.target_origin.on_host() + offset)
        self._always_float64 = bool(offset.any())
        self._finish(dataclasses.replace(model, target_origin=origin), examples)
        return self

    @available_if(_Network._is_stochastic)
    def partial_fit(self, X: Input, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Train for one epoch, by `jc.online.mlp`, which standardises the columns inside.

        Args:
            X, y, sample_weight: as in `fit`.

        Returns:
            The estimator.

        Raises:
            ValueError: if the data cannot be used, or their columns differ from the first call's.
        """
        return self._resume(X, y, sample_weight, 1)

    def predict(self, X: Input) -> Floats:
        """Predict the targets.

        Args:
            X: rows by features.

        Returns:
            A number for each row, or for each row and target.
        """
        return self._call("predict", X)

    def _resume(self, X: Input, y: ArrayLike, sample_weight: Weights, epochs: int) -> Self:
        rows, targets = self._rows_and_targets(
            X, y, multi_output=True, y_numeric=True, reset=not self._is_fitted()
        )
        self._run_epochs(Examples(rows, targets, weights_of(rows, sample_weight)), epochs)
        return self
