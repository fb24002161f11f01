"""Public calls under JAX's ways of running: its guards, explicit meshes and `shard_map`."""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

import jax
from jax import lax

from jaxclassic._base.errors import TracingError
from jaxclassic._base.pytree import is_traced, is_transforming

P = ParamSpec("P")
R = TypeVar("R")


def in_any_mode(function: Callable[P, R]) -> Callable[P, R]:
    """The user's guards are for their own code: the library's transfers and casts are meant."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if _is_guarded():
            with jax.transfer_guard("allow"), jax.numpy_dtype_promotion("standard"):
                return run(*args, **kwargs)
        if is_transforming():
            return _on_any_mesh(function, args, kwargs)
        return function(*args, **kwargs)

    return run


def _is_guarded() -> bool:
    # A guard on explicit transfers too keeps JAX out of a function of batches, and stays.
    transfers = jax.transfer_guard_host_to_device.value, jax.transfer_guard_device_to_host.value
    return "disallow" in transfers or jax.numpy_dtype_promotion.value == "strict"


def _on_any_mesh(
    function: Callable[..., R], args: tuple[object, ...], kwargs: dict[str, object]
) -> R:
    traced = {str(name): x for name, x in (*enumerate(args), *kwargs.items()) if is_traced(x)}
    leaves, structure = jax.tree.flatten(traced)
    tracers: list[jax.Array] = [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)]

    def of_tracers(tracers: list[jax.Array]) -> R:
        new = iter(tracers)
        filled = [next(new) if isinstance(leaf, jax.core.Tracer) else leaf for leaf in leaves]
        given = jax.tree.unflatten(structure, filled)
        return function(
            *(given.get(str(index), x) for index, x in enumerate(args)),
            **{name: given.get(name, x) for name, x in kwargs.items()},
        )

    kinds = [jax.typeof(tracer) for tracer in tracers]
    meshes = [kind.sharding.mesh for kind in kinds if kind.sharding.mesh.explicit_axes]
    if meshes:  # the compiler places the work, as it does on a mesh of automatic axes
        whole, axes = jax.NamedSharding(meshes[0], jax.P()), meshes[0].explicit_axes
        return jax.sharding.auto_axes(of_tracers, axes=axes, out_sharding=whole)(tracers)
    varying = frozenset().union(*(kind.manual_axis_type.varying for kind in kinds))
    if varying and kwargs.get("axis_name") is None:
        return _for_each_shard(of_tracers, tracers, tuple(varying))
    return function(*args, **kwargs)


def _for_each_shard(
    f: Callable[[list[jax.Array]], R], tracers: list[jax.Array], axes: tuple[Hashable, ...]
) -> R:
    """Work that no shard shares. The loops of optax could not pass `shard_map`'s check of types."""
    # JAX refuses a nested shard_map with no axis of its own, and has no public switch for this.
    from jax._src.config import _check_vma

    @jax.custom_jvp
    def each(tracers: list[jax.Array]) -> R:
        with _check_vma(False):
            result = f([lax.reshape(x[None], x.shape) for x in tracers])
        return jax.tree.map(lambda leaf: lax.pcast(leaf, axes, to="varying"), result)

    @each.defjvp
    def _(primals: object, tangents: object) -> tuple[R, R]:
        raise TracingError(
            "To differentiate a separate fit or prediction on each shard, give shard_map "
            "check_vma=False. For one fit of all the shards' rows, pass axis_name=."
        )

    return each(tracers)
