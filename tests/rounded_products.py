"""An accelerator's fast matrix products, on a CPU, which otherwise ignores `precision`."""

import contextlib
from collections.abc import Iterator

import jax
from jax import lax
from jax.interpreters import mlir


@contextlib.contextmanager
def tf32_products() -> Iterator[list[object]]:
    """Round both operands to 10 bits of mantissa in each product whose precision is "high".

    It changes how programs are compiled, so it misses any that is compiled already, and those that
    it does compile stay rounded. The list that it yields gains an entry for each product.
    """
    rounded: list[object] = []
    rules = jax._src.interpreters.mlir._platform_specific_lowerings["cpu"]
    usual = rules[lax.dot_general_p]

    def product(left, right, **params):
        left, right = (lax.reduce_precision(side, 8, 10) for side in (left, right))
        return lax.dot_general_p.bind(left, right, **{**params, "precision": None})

    def lower(context, *operands, **params):
        if lax.Precision.HIGH not in (params["precision"] or ()):
            return usual.rule(context, *operands, **params)
        rounded.append(context.avals_in)
        return mlir.lower_fun(product, multiple_results=False)(context, *operands, **params)

    mlir.register_lowering(lax.dot_general_p, lower, platform="cpu")
    try:
        yield rounded
    finally:
        rules[lax.dot_general_p] = usual
