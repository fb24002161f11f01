"""Frozen dataclass pytrees, and questions about tracing."""

import dataclasses
import hashlib
import importlib
import re
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxclassic._base import float64

T = TypeVar("T")

STORED_TYPES: dict[str, type] = {}
_TRAINABLE_TYPES: set[type] = set()  # these do more work when they are flattened
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def static(**options: Any) -> Any:
    """A field that belongs to the tree's structure, so that a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that JAX can transform, and that pickle does not round."""
    frozen: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    frozen.__getstate__, frozen.__setstate__ = _get_state, _set_state
    if hasattr(frozen, "_register_pytree"):
        frozen._register_pytree()
        _TRAINABLE_TYPES.add(frozen)
    else:
        jax.tree_util.register_dataclass(frozen)
    return frozen


def _get_state(node: object) -> dict[str, object]:
    return float64.for_pickle(getattr(node, "_pickled_fields", lambda: vars(node))())


def _set_state(node: object, state: dict[str, object]) -> None:
    vars(node).update(float64.from_pickle(state))


def stored_as(name: str) -> Callable[[type[T]], type[T]]:
    """Let `save` and `jax.export` write a type. Its name and fields are part of the file format."""

    def register(cls: type[T]) -> type[T]:
        STORED_TYPES[name] = cls
        if hasattr(cls, "_fields"):
            jax.export.register_namedtuple_serialization(cls, serialized_name=f"jaxclassic.{name}")
        elif jax.tree_util.is_tree_node(cls):
            jax.export.register_pytree_node_serialization(
                cls,
                serialized_name=f"jaxclassic.{name}",
                serialize_auxdata=lambda statics: _storage().as_bytes(statics),
                deserialize_auxdata=lambda contents: _storage().from_bytes(contents),
            )
        return cls

    return register


def _storage() -> ModuleType:
    return importlib.import_module("jaxclassic._base.storage")  # it imports this module


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer."""
    return is_transforming() and _holds_tracer(trees)


def _holds_tracer(tree: object) -> bool:
    for node in jax.tree.leaves(tree, _is_trainable):
        if type(node) in _TRAINABLE_TYPES:
            if _holds_tracer(node._as_they_stand()):
                return True
        elif isinstance(node, jax.core.Tracer):
            return True
    return False


def _is_trainable(node: object) -> bool:
    return type(node) in _TRAINABLE_TYPES


def under_trace(*trees: object) -> bool:
    """Whether computing on `trees` gives tracers, as it does on concrete arrays inside `jit`."""
    return is_transforming() and (_holds_tracer(trees) or is_traced(jax.device_put(np.int32(0))))


def is_transforming() -> bool:
    """Whether the caller is inside any of JAX's transformations."""
    return bool(get_opaque_trace_state() != _UNTRACED)


def opaque(tree: T) -> T:
    """Hidden from XLA's constant folding, which under `jit` takes 10 s for each million rows."""
    return jax.tree.map(jax.lax.optimization_barrier, tree) if under_trace() else tree


def select(condition: jax.Array | bool, if_true: T, if_false: T) -> T:
    """`where` over two pytrees."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def take(tree: T, index: object) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def all_finite(tree: object) -> jax.Array:
    """Whether no floating-point leaf holds a NaN or an infinity."""
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats], bool).all()


def repair(needed: jax.Array, fix: Callable[[T], T], value: T) -> T:
    """`fix(value)` if `needed`. Unlike `cond`, free under `vmap` when no element needs it."""
    program, shapes = jax.make_jaxpr(fix, return_shape=True)(value)

    def body(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        # Work that does not depend on the loop's state is hoisted by XLA, and then always done.
        # Only values that vary between devices as the flag does can share a barrier with it.
        alike = {i: x for i, x in enumerate(program.consts) if _axes_of(x) == _axes_of(loop[0])}
        again, tied = jax.lax.optimization_barrier((loop[0], alike))
        constants = [tied.get(i, x) for i, x in enumerate(program.consts)]
        leaves = jax.core.eval_jaxpr(program.jaxpr, constants, *jax.tree.leaves(loop[1]))
        # With a plain False here, a flag that is known to be false would not count as state.
        return ~again, jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return jax.lax.while_loop(lambda loop: loop[0], body, (needed, value))[1]


def _axes_of(value: object) -> frozenset[Hashable]:
    return jax.typeof(value).manual_axis_type.varying


def checksum(tree: object, described: object = "") -> str:
    """Of a concrete tree's values, and of a description less its addresses, which vary by run."""
    digest = hashlib.sha256(re.sub("0x[0-9a-f]{8,}", "", str(described)).encode())
    for leaf in jax.tree.leaves(tree):
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        digest.update(
            np.asarray(jax.random.key_data(leaf) if is_key else leaf).ravel().view(np.uint8).data
        )
    return digest.hexdigest()
