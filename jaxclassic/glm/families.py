"""The families: what a prediction costs, and the link from a score to a prediction."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclassic._base.errors import InputError
from jaxclassic._base.pytree import pytree, static, stored_as
from jaxclassic._data import settings
from jaxclassic._data.user_input import UserFunction

PerRow = Float[Array, " n"]

USUAL_EPSILON = 1.35  # which on Gaussian noise loses 5% of the efficiency of least squares


def _same(x: Array) -> Array:
    return x


# Each link, and its inverse.
_LINKS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (_same, _same),
    "log": (jnp.log, jnp.exp),
    "logit": (jax.scipy.special.logit, jax.nn.sigmoid),
}


@pytree
class BaseFamily:
    """A family gives `costs`. The rest has defaults."""

    targets: ClassVar[str] = "any finite number"

    def costs(self, scores: PerRow, y: PerRow) -> PerRow:
        """Compute each row's cost.

        Args:
            scores: the linear scores, of shape (rows,).
            y: the targets, of the same shape.

        Returns:
            A cost for each row.
        """
        raise NotImplementedError

    def mean(self, scores: Array) -> Array:
        """Apply the inverse link.

        Args:
            scores: the linear scores.

        Returns:
            The prediction for each score.
        """
        return scores

    def allows(self, y: Any) -> Any:
        """Test whether targets are in the family's range.

        Args:
            y: the targets.

        Returns:
            A boolean for each target.
        """
        return y == y

    def first_score(self, average: Callable[[Array], Array], y: PerRow, offset: PerRow) -> Array:
        """Choose the bias that a fit starts from.

        Args:
            average: a function that gives the weighted mean of a value over the rows.
            y, offset: each row's target and offset.

        Returns:
            One score.
        """
        return 0 * average(y)


@stored_as("Tweedie")
@pytree
class Tweedie(BaseFamily):
    """The log link, and a variance that grows as the mean to a `power`: 1 is Poisson, 2 gamma."""

    power: float = static()

    @property
    def targets(self) -> str:  # type: ignore[override]
        return "0 or more" if self.power < 2 else "above 0"

    def costs(self, scores: PerRow, y: PerRow) -> PerRow:
        """Half of the deviance, from log(μ / y), which keeps its digits when y is large."""
        a, b, positive = 2 - self.power, 1 - self.power, y > 0
        log_y = jnp.log(jnp.where(positive, y, 1))
        ratio = scores - log_y
        costs = jnp.exp(a * log_y) * (
            _box_cox(a, ratio) - _box_cox(b, jnp.where(positive, ratio, 0))
        )
        return costs + jnp.where(positive, 0, 1 / a) if a > 0 else costs

    def mean(self, scores: Array) -> Array:
        return jnp.exp(scores)

    def allows(self, y: Any) -> Any:
        return y >= 0 if self.power < 2 else y > 0

    def first_score(self, average: Callable[[Array], Array], y: PerRow, offset: PerRow) -> Array:
        middle = average(offset)
        factors = (jnp.exp((n - self.power) * (offset - middle)) for n in (1, 2))
        return jnp.log(average(y * next(factors)) / average(next(factors))) - middle

    def __repr__(self) -> str:
        return {1: "Poisson()", 2: "Gamma()"}.get(self.power, f"Tweedie(power={self.power:g})")  # type: ignore[call-overload]


def _box_cox(power: float, log_x: Array) -> Array:
    """(x ** power - 1) / power. Far below 1, `expm1` would leave its derivative no digits."""
    if power == 0:
        return log_x
    z = power * log_x
    return jnp.where(z > -1, jnp.expm1(z), jnp.exp(jnp.minimum(z, -1)) - 1) / power


@pytree
class Robust(BaseFamily):
    """A cost of the residual that is linear in its tails, and rounded over a width of `scale`."""

    _: dataclasses.KW_ONLY
    scale: Any = None  # a number, once it is known


@stored_as("Huber")
@pytree
class Huber(Robust):
    """Squared error up to `epsilon` scales, with the scale fitted too (Owen 2007)."""

    epsilon: Float[Array, ""]

    def costs(self, scores: PerRow, y: PerRow) -> PerRow:
        size = jnp.abs(y - scores) / self.scale
        inner = jnp.where(size < self.epsilon, size, self.epsilon)
        return self.scale * (0.5 + inner * (size - inner / 2))

    def __repr__(self) -> str:
        scale = "" if self.scale is None else f", scale={self.scale:g}"
        return f"Huber(epsilon={self.epsilon:g}{scale})"


@stored_as("Quantile")
@pytree
class Quantile(Robust):
    """The pinball loss. In a fit a `scale` rounds its kink, as an interior-point method does."""

    quantile: Float[Array, ""]

    def costs(self, scores: PerRow, y: PerRow) -> PerRow:
        residual = y - scores
        return (self.quantile - 0.5) * residual + _rounded_size(residual, self.scale) / 2

    def __repr__(self) -> str:
        return f"Quantile({self.quantile:g})"


def _rounded_size(residual: Array, width: Array | None) -> Array:
    """|r|, as a logarithmic barrier of this width rounds it."""
    if width is None:
        return jnp.abs(residual)
    length = jnp.hypot(residual, width)
    return length - width * jnp.log((length + width) / (2 * width))


@pytree
class Family(BaseFamily):
    """A family of your own, for `glm.fit`. JAX finds its derivatives.

    Args:
        loss: a JAX function of one target and its prediction, `loss(y, mean)`. It should be smooth,
            and convex in the score. A model that holds a function cannot be saved.
        link: "identity", "log" or "logit"; or the inverse link, a JAX function from one score to
            its prediction.

    Example:
        >>> import jax.numpy as jnp, jaxclassic as jc
        >>> shares = jc.glm.Family(lambda y, p: -y * jnp.log(p) - (1 - y) * jnp.log1p(-p), "logit")
        >>> model = jc.glm.fit([[0], [0], [1], [1]], [0.1, 0.3, 0.7, 0.9], family=shares)
        >>> print(model.predict([[0], [1]]).round(3))
        [0.2 0.8]
    """

    loss: Callable[[Array, Array], Array] = static()
    link: Literal["identity", "log", "logit"] | Callable[[Array], Array] = static(
        default="identity"
    )

    targets: ClassVar[str] = "a number at which the loss is finite"

    def costs(self, scores: PerRow, y: PerRow) -> PerRow:
        return jax.vmap(self.loss)(y, self.mean(scores))

    def mean(self, scores: Array) -> Array:
        return (
            _LINKS[self.link][1](scores)
            if isinstance(self.link, str)
            else jax.vmap(self.link)(scores)
        )

    def first_score(self, average: Callable[[Array], Array], y: PerRow, offset: PerRow) -> Array:
        score = _LINKS[self.link][0](average(y)) if isinstance(self.link, str) else 0 * average(y)
        return jnp.where(jnp.isfinite(score), score, 0) - average(offset)

    def checked(self) -> "Family":
        """Check the loss and the link, and return the family in the form that a fit compiles."""
        one, link = jnp.ones(()), self.link
        if not callable(link):
            settings.choice("link", link, _LINKS)
        if not callable(self.loss):
            raise InputError(f"A family's loss must be a function of (y, mean), not {self.loss!r}.")
        loss = UserFunction.of(self.loss, one, one)
        link = UserFunction.of(link, one) if callable(link) else link
        for function in (loss, link):
            if isinstance(function, UserFunction) and getattr(function.result, "shape", None) != ():
                raise InputError("A family's loss and link must each give one number for one row.")
        return Family(loss, link)

    def __repr__(self) -> str:
        return "Family(your own)"


FAMILIES = ("poisson", "gamma", "tweedie", "huber", "quantile")


def read_family(
    family: str | Family,
    power: float | None,
    epsilon: settings.Scalar | None,
    quantile: settings.Scalar | None,
) -> BaseFamily:
    """The family of that name, with the one setting that it takes."""
    given = {
        "tweedie": ("power", power),
        "huber": ("epsilon", epsilon),
        "quantile": ("quantile", quantile),
    }
    for owner, (name, value) in given.items():
        if value is not None and family != owner:
            raise InputError(f"{name} is a setting of family={owner!r}, and not of {family!r}.")
    if isinstance(family, BaseFamily):
        return family.checked() if isinstance(family, Family) else family
    if callable(family):
        raise InputError("Give a family of your own as glm.Family(loss, link).")
    if settings.choice("family", family, FAMILIES) == "huber":
        width = settings.number(
            "epsilon", USUAL_EPSILON if epsilon is None else epsilon, low=1, strict=True
        )
        return Huber(width)
    if family == "quantile":
        share = settings.number(
            "quantile", 0.5 if quantile is None else quantile, high=1, strict=True
        )
        return Quantile(share)
    power = {"poisson": 1, "gamma": 2}.get(family, 1.5 if power is None else power)
    return Tweedie(settings.fixed_number("power", power, low=1))
