"""From a fit's keywords to its solver."""

from typing import Any, NamedTuple

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.precision import epsilon
from jaxclassic._base.pytree import take
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.rows import padded_size
from jaxclassic.optimize.problem import Problem, flatten
from jaxclassic.optimize.solvers import GradientDescent, Lbfgs, Method, Newton
from jaxclassic.optimize.stochastic import DecayingRate, Schedule, Stochastic

SOLVERS = ("lbfgs", "newton", "gd", "sgd")

_MAX_ITER = {"gd": 10_000, "lbfgs": 1_000, "newton": 100}
_NEEDS_RATE = "This descent needs a learning_rate. Try 0.001, 0.003, 0.01, ... up to 1."


class Batching(NamedTuple):
    """The keywords of a stochastic fit."""

    optimizer: settings.Optimizer | None
    epochs: int | None
    batch_size: int | None
    window: int
    key: settings.Key
    early_stopping: bool = False

    def refuse_for(self, solver: str) -> None:
        for name in ("optimizer", "epochs", "batch_size", "early_stopping"):
            if getattr(self, name) not in (None, False):
                raise InputError(
                    f"solver={solver!r} uses all rows at once. Drop {name}, or use 'sgd'."
                )


NO_BATCHING = Batching(None, None, None, 1, 0)


def read_tol(tol: settings.Scalar | None) -> Any:
    return settings.number("tol", epsilon() ** 0.72 if tol is None else tol)


def choose_method(
    solver: str,
    data: Data,
    n_params: int,
    max_iter: int | None,
    tol: settings.Scalar | None,
    learning_rate: settings.Rate | None,
    batching: Batching,
    safe_rate: float | None = None,
) -> tuple[Any, int]:
    """The solver and its `max_iter`. Only a whitened problem has a `safe_rate`."""
    if max_iter is not None:
        max_iter = settings.count("max_iter", max_iter)
    if solver == "sgd":
        method = _stochastic(data, max_iter, tol, learning_rate, batching, safe_rate is not None)
        return method, method.epochs
    batching.refuse_for(solver)
    tol, max_iter = read_tol(tol), max_iter or _MAX_ITER[solver]
    if solver == "gd":
        rate = safe_rate if learning_rate is None else learning_rate
        if rate is None:
            raise InputError(_NEEDS_RATE)
        return GradientDescent(tol, settings.number("learning_rate", rate, strict=True)), max_iter
    refuse_rate(solver, learning_rate)
    if solver == "newton":
        what = f"Newton's method on {n_params:,} parameters"
        hardware.require_memory(6 * tol.dtype.itemsize * n_params**2, what, "Use solver='lbfgs'.")
        return Newton(tol), max_iter
    return Lbfgs(tol), max_iter


def refuse_rate(solver: str, learning_rate: settings.Rate | None) -> None:
    if learning_rate is not None:
        raise InputError(f"solver={solver!r} finds its own steps. Drop learning_rate, or use 'gd'.")


def one_start(method: Method | Stochastic, problem: Problem, params: object) -> tuple[Problem, Any]:
    """The start of a run. An optax optimiser sees the parameters' shapes, and the rest a vector."""
    return take((problem, params if isinstance(method, Stochastic) else flatten(params)), None)


def read_optimizer(
    optimizer: settings.Optimizer | None,
    learning_rate: settings.Rate | None,
    whitened: bool = False,
) -> tuple[settings.Optimizer, settings.Rate | None]:
    """The factory, and the rate as a pytree. Unless `whitened`, only Adam may have no rate."""
    import optax  # slow to import, and the other solvers may not need it

    if optimizer is not None and not callable(optimizer):
        raise InputError(
            "optimizer must be a function of the rate, like optax.adam and not optax.adam(0.01): "
            "each new optax object would compile again. Pass the rate as learning_rate."
        )
    if learning_rate is None and not whitened and optimizer not in (None, optax.adam):
        raise InputError(_NEEDS_RATE)
    if callable(learning_rate) and not isinstance(learning_rate, DecayingRate):
        learning_rate = Schedule(learning_rate)
    elif learning_rate is not None and not callable(learning_rate):
        learning_rate = settings.number("learning_rate", learning_rate, strict=True)
    return optimizer or optax.adam, learning_rate


def _stochastic(
    data: Data,
    max_iter: int | None,
    tol: settings.Scalar | None,
    rate: settings.Rate | None,
    batching: Batching,
    whitened: bool,
) -> Stochastic:
    optimizer, rate = read_optimizer(batching.optimizer, rate, whitened)
    if rate is None and not whitened:
        rate = settings.number("learning_rate", 1e-3)
    if batching.epochs is not None and max_iter is not None:
        raise InputError("For 'sgd', max_iter counts epochs. Pass one of max_iter and epochs.")
    size = padded_size(data.total_rows)
    usual = max(32, min(size // 256, hardware.tuning().sgd_batch))
    usual = max(usual, min(size // 512, 2048) * whitened)  # being well conditioned, it needs few
    batch_size = usual if batching.batch_size is None else batching.batch_size
    batch_size = settings.count("batch_size", batch_size)
    batch_size = batch_size if data.rows.axis else min(batch_size, size)
    updates = -(-size // batch_size)
    if batching.epochs is not None:
        epochs = settings.count("epochs", batching.epochs)
    else:
        epochs = max_iter or (
            max(5, 5000 // updates) if rate is None else max(500, 50_000 // updates)
        )
    levels_off = batching.epochs is None and rate is not None
    stops_itself = levels_off or tol is not None or batching.early_stopping
    return Stochastic(
        rate,
        settings.number("tol", 1e-3 if tol is None else tol) if stops_itself else None,
        settings.random_key(batching.key),
        optimizer,
        epochs,
        batch_size,
        settings.count("window", batching.window),
        capped=batching.epochs is None,
    )
