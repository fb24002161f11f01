"""The cost as one function of all the factors, for L-BFGS."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxclassic._base.pytree import pytree
from jaxclassic._data.rows import Block
from jaxclassic.optimize.problem import Layout, TreeProblem, Vector
from jaxclassic.recommend.als import penalty
from jaxclassic.recommend.factors import Factors, RatingArrays


@pytree
class Joint(TreeProblem):
    """θ is the change from `start`, over about the root of the cost's curvature in each entry."""

    start: Factors
    scale: Factors
    l2: Float[Array, ""]
    bias_l2: Float[Array, ""]

    well_scaled: ClassVar[bool] = True
    smooth: ClassVar[bool] = False

    @staticmethod
    def of(
        start: Factors, arrays: RatingArrays, l2: Array, bias_l2: Array, biases: bool
    ) -> "Joint":
        counts, k = (arrays.by_user.count, arrays.by_item.count), start.users.shape[1]
        users, items = (lax.rsqrt(l2 + arrays.spread * (1 + n[:, None]) / k) for n in counts)
        user_bias, item_bias = (biases * lax.rsqrt(bias_l2 + 1 + n) for n in counts)
        scale = Factors(users, items, user_bias, item_bias, jnp.zeros(()))
        return Joint(jnp.ones(()), Layout.of(start), start, scale, l2, bias_l2 * biases)

    def params(self, theta: Vector) -> Factors:
        return jax.tree.map(
            lambda a, s, t: a + s * t, self.start, self.scale, super().params(theta)
        )

    def costs(self, params: Factors, block: Block) -> Array:
        users, items, values = block.X
        return jnp.square(params.predict(users, items) - values) / 2

    def penalty(self, params: Factors) -> Array:
        return penalty(params, self.l2, self.bias_l2)

    def steepness(self, objective: Array) -> Array:
        return jnp.sqrt(objective + self.start.size())

    def width(self) -> int:
        return 2 * self.start.users.shape[1]
