"""What all learners share: counting the rows, and refusing a bad batch whole."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxclassic._base.errors import InputError
from jaxclassic._base.float64 import precision_of
from jaxclassic._base.info import Rejections, as_integer
from jaxclassic._base.precision import full_precision
from jaxclassic._base.pytree import is_traced, pytree, select, static
from jaxclassic._base.status import Status, flag, report_status
from jaxclassic._base.trainable import hold
from jaxclassic._data import settings
from jaxclassic._data.tables import Columns
from jaxclassic.online import two_float
from jaxclassic.online.batch import Batch

M = TypeVar("M")
S = TypeVar("S", bound="State")


@pytree
class State:
    """All that a learner keeps. It does not grow with the rows."""

    _: dataclasses.KW_ONLY
    seen: two_float.TwoFloat = dataclasses.field(default_factory=lambda: jnp.zeros(2))
    rejections: Rejections = dataclasses.field(default_factory=lambda: Rejections(jnp.zeros(3)))
    columns: Columns = static(default=None)

    @property
    def n_seen(self) -> Any:
        """The number of rows that the learner has learnt from."""
        return two_float.as_count(self.seen)

    @property
    def n_rejected(self) -> Any:
        """The number of bad batches that were skipped under a trace."""
        return as_integer(self.rejections.record[..., 0])

    def _learn(self, batch: Batch, weight: Array) -> tuple[Self, Array | int]:
        """The next state, and a status if it is not to be used."""
        raise NotImplementedError

    def _with_sample_of(self, batch: Batch, accepted: Array) -> Self:
        """With changes to large arrays, which `_learn` would have copied and checked whole."""
        return self

    def _for_each_element(self, make: Callable[[Self], M]) -> M:
        """`make(self)`, which for a batch of states from `vmap` is a batch too."""
        for _ in self.seen.shape[:-1]:
            make = jax.vmap(make)
        with precision_of(self.seen):
            return hold(make(self))

    def _require_rows(self, least: int) -> None:
        if not is_traced(self.seen) and np.min(self.n_seen) < least:
            raise InputError(f"A model needs {least} rows, and the learner has seen {self.n_seen}.")

    def _detail(self) -> settings.Scalar:
        """The number that a failure's message quotes."""
        return 0

    def __repr__(self) -> str:
        known = isinstance(self.seen, jax.Array) and not is_traced(self.seen)
        return f"{type(self).__name__}({f'n_seen={self.n_seen}' if known else 'abstract'})"


def advance(state: S, batch: Batch) -> S:
    """The state after a batch. Eagerly, a batch that fails raises."""
    with precision_of(state.seen, state, batch):
        after, fault = _advance(state, batch)
    if not isinstance(fault, jax.core.Tracer) and (code := int(np.asarray(fault))):
        report_status(code, float(state._detail()))
    return after


def require_kind(state: object, kind: type[S]) -> None:
    if not isinstance(state, kind):
        raise InputError(f"update takes the {kind.__name__} from init first, not {state!r:.60}.")


def read_forgetting(forgetting: settings.Scalar) -> Array:
    """The log of the share of its weight that a row keeps as each later one arrives."""
    share = settings.number("forgetting", forgetting, high=0.5)
    return jnp.log1p(-share)


def decayed(weight: Array, log_kept: Array) -> tuple[Array, Array]:
    """A batch's weights once its last row has arrived, and the share that older rows have lost."""
    later = jnp.cumsum((weight > 0)[::-1])[::-1]
    return weight * jnp.exp(log_kept * (later - 1)), -jnp.expm1(log_kept * later[0])


def _as_wide_as(part: Array, other: Array) -> Array:
    return part.astype(jnp.result_type(part, other)) if part.dtype.kind == "f" else part


# An update takes microseconds, and jit finds its program sooner than a stage does.
@jax.jit
@full_precision
def _advance(state: S, batch: Batch) -> tuple[S, Array]:
    # A float64 learner may be given a batch that was read with float64 disabled.
    batch, fault = jax.tree.map(lambda part: _as_wide_as(part, state.seen), batch).checked()
    assert batch.weight is not None
    learnt, status = state._learn(batch, batch.weight)
    unchanged = set(map(id, jax.tree.leaves(state)))
    changed = [x for x in jax.tree.leaves(learnt) if id(x) not in unchanged]
    floats = [x for x in changed if jnp.issubdtype(x.dtype, jnp.floating)]
    overflow = ~jnp.isfinite(sum((0 * leaf).sum() for leaf in floats))
    count = (batch.weight > 0).sum().astype(state.seen.dtype)
    status = flag(overflow & (status == 0), Status.OVERFLOW, status)
    fault = jnp.where(fault > 0, fault, status * (count > 0))
    learnt = dataclasses.replace(learnt, seen=two_float.plus(state.seen, count))
    kept = select((fault == 0) & (count > 0), learnt, state)._with_sample_of(batch, fault == 0)
    return dataclasses.replace(
        kept, rejections=state.rejections.noting(fault, state._detail())
    ), fault
