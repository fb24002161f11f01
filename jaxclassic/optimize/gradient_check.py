"""Gradient checking: a gradient against (J(θ + ε) - J(θ - ε)) / 2ε."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import GradientError, InputError, TracingError
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import under_trace
from jaxclassic._base.trainable import release
from jaxclassic._data import settings
from jaxclassic._data.origin import Origin

Params = TypeVar("Params")

# Relative to each parameter. The step that agrees best counts, so that neither a parameter's
# units nor a nearby kink fails a right gradient. No step makes a wrong one agree.
_STEPS = (1e-5, 1e-7, 1e-3, 1e-9, 1e-11)


@dataclasses.dataclass(frozen=True)
class GradientCheck:
    """The result of `check_gradients`. It is true if the gradient passed.

    Attributes:
        errors: the relative error of each leaf's gradient, by the leaf's path.
        tolerance: the largest error that passes.
    """

    errors: dict[str, float]
    tolerance: float

    @property
    def worst_leaf(self) -> str:
        """The path of the leaf with the largest error."""
        return max(self.errors, key=self.errors.__getitem__)

    @property
    def error(self) -> float:
        """The largest error of any leaf."""
        return self.errors[self.worst_leaf]

    @property
    def ok(self) -> bool:
        """Whether every leaf's error is within the tolerance."""
        return self.error <= self.tolerance

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "passed" if self.ok else "FAILED"
        return (
            f"GradientCheck({verdict}: worst relative error {self.error:.1e}, at {self.worst_leaf})"
        )


def check_gradients(
    f: Callable[[Params], ArrayLike],
    params: Params,
    grad: Callable[[Params], Params] | Params | None = None,
    *,
    tolerance: float = 1e-4,
    max_directions: int = 32,
    key: int = 0,
    raise_on_failure: bool = True,
) -> GradientCheck:
    """Compare the gradient of `f(params)` with central differences, in float64.

    It is slow, so check once, and then train without it.

    Args:
        f: a function from the parameters to one number.
        params: the point at which to check, as any pytree, such as a fitted model.
        grad: the gradient to check, as a function of `params` or as a pytree like it. By default it
            is `jax.grad(f)`.
        tolerance: the largest relative error that passes.
        max_directions: a leaf with more entries than this is checked along this many random
            directions, and a smaller one entry by entry.
        key: the seed of those directions.
        raise_on_failure: False returns a failed check in place of raising.

    Returns:
        A `GradientCheck`, with each leaf's error.

    Raises:
        GradientError: if the gradient is wrong. The message names the worst leaf.
        InputError: if `f` does not give one finite number, or `grad` is not shaped like `params`.
        TracingError: if it is called under `jit`, `vmap` or `grad`.

    Example:
        >>> import numpy as np, jaxclassic as jc
        >>> params = {"w": np.array([1.0, 2.0])}
        >>> f = lambda p: (p["w"] ** 3).sum()
        >>> jc.optimize.check_gradients(f, params).ok
        True
        >>> wrong = lambda p: {"w": 2 * p["w"] ** 2}
        >>> jc.optimize.check_gradients(f, params, wrong, raise_on_failure=False)
        GradientCheck(FAILED: worst relative error 3.3e-01, at params['w'])
    """
    if under_trace(params):
        raise TracingError("check_gradients needs concrete parameters. Call it outside jit.")
    max_directions = settings.count("max_directions", max_directions)
    with jax.enable_x64(True):
        errors = _errors(
            full_precision(f), params, grad, max_directions, np.random.default_rng(key)
        )
    result = GradientCheck(errors, float(settings.number("tolerance", tolerance)))
    if raise_on_failure and not result.ok:
        raise GradientError(
            f"The gradient of {result.worst_leaf} differs from central differences by "
            f"{result.error:.2g} of its size; the tolerance is {tolerance:g}."
        )
    return result


def _errors(
    f: Callable[[Any], Any], params: Any, grad: Any, most: int, rng: np.random.Generator
) -> dict[str, float]:
    params, grad = release((params, grad))
    named, structure = jax.tree.flatten_with_path(params)
    names = [f"params{jax.tree_util.keystr(path)}" for path, _ in named]
    point = [settings.parameter(name, leaf) for name, (_, leaf) in zip(names, named, strict=True)]

    def tree(leaves: list[NDArray[np.float64]]) -> Any:
        return jax.tree.unflatten(structure, jax.device_put(leaves))

    value = np.asarray(f(tree(point)))
    if value.ndim or not np.isfinite(value):
        raise InputError(f"f must return one finite number at params, not {value!r}.")
    gradient = jax.grad(f) if grad is None else grad
    # A pytree of gradients may be callable too, as a module is.
    is_function = callable(gradient) and all(map(callable, jax.tree.leaves(gradient)))
    claimed = _like(point, gradient(tree(point)) if is_function else gradient, structure)

    def error_along(index: int, direction: NDArray[np.float64], typical: float) -> float:
        expected, least = float(np.sum(claimed[index] * direction)), np.inf
        for step in _STEPS:
            ends = [
                float(
                    f(tree([*point[:index], point[index] + sign * direction, *point[index + 1 :]]))
                )
                for sign in (step, -step)
            ]
            measured = (ends[0] - ends[1]) / (2 * step)
            # What rounding does to the quotient, magnified so that a true 0 passes.
            rounding_error = 1e6 * float(np.finfo(value.dtype).eps) * abs(float(value)) / _STEPS[0]
            size = max(
                abs(expected),
                abs(measured),
                typical,
                rounding_error * (value.dtype == np.float64),
                1e-300,
            )
            least = float(np.fmin(least, abs(measured - expected) / size))
            if least < 1e-7:
                break
        return least

    errors = {}
    for index, fixed in enumerate(_is_origin(params)):
        if point[index].size and not fixed:
            unit = np.maximum(np.abs(point[index]), 1)
            typical = 1e-3 * float(np.abs(claimed[index] * unit).max())
            errors[names[index]] = max(
                error_along(index, direction * unit, typical)
                for direction in _directions(point[index].shape, most, rng)
            )
    if not errors:
        raise InputError("params holds no arrays.")
    return errors


def _directions(
    shape: tuple[int, ...], most: int, rng: np.random.Generator
) -> Iterable[NDArray[np.float64]]:
    size = int(np.prod(shape))
    if size <= most:
        return np.eye(size).reshape(size, *shape)
    return (rng.normal(size=shape) / size**0.5 for _ in range(most))


def _like(
    point: list[NDArray[np.float64]], gradient: object, structure: Any
) -> list[NDArray[np.float64]]:
    try:
        leaves = [np.asarray(leaf, float) for leaf in structure.flatten_up_to(gradient)]
    except ValueError as error:
        raise InputError(f"The gradient must be a pytree like params. {error}") from None
    shapes, expected = [leaf.shape for leaf in leaves], [leaf.shape for leaf in point]
    if shapes != expected:
        raise InputError(f"The gradient has shapes {shapes}, but params has {expected}.")
    return leaves


def _is_origin(params: object) -> list[bool]:
    """For each leaf, whether it is a model's origin, which is a constant and not a parameter."""
    nodes = jax.tree.leaves(params, is_leaf=lambda node: isinstance(node, Origin))
    return [isinstance(node, Origin) for node in nodes for _ in jax.tree.leaves(node)]
