"""The host boundary for one update. It is lean, since it runs for every example."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._backend import hardware
from jaxclassic._base.errors import InputError
from jaxclassic._base.inputs import AnyArray, Features
from jaxclassic._base.precision import working_dtype
from jaxclassic._base.pytree import is_traced
from jaxclassic._base.status import Status, flag
from jaxclassic._data import frames, settings
from jaxclassic._data.boundary import assemble, dense_if_traced
from jaxclassic._data.host_copy import not_finite
from jaxclassic._data.labels import Labels
from jaxclassic._data.rows import padded_size
from jaxclassic._data.sparse import Sparse
from jaxclassic._data.sparse_input import read_sparse, stays_sparse
from jaxclassic._data.tables import (
    Columns,
    as_array,
    column_name,
    is_sparse,
    read_header,
    read_table,
)
from jaxclassic._data.targets import read_numbers
from jaxclassic._data.weights import read_weights
from jaxclassic.online import two_float

# The number of columns, their names, or some rows to take those from.
FeatureSpec = int | Sequence[str] | Features
# A batch of rows, or one example as a vector or by its columns' names.
Examples = Features | Mapping[str, float]


class SparseRows(NamedTuple):
    rows: Sparse
    origin: Float[Array, "2 d"]

    def minus(self, point: Float[Array, "2 d"]) -> Sparse:
        return self.rows - self.step_to(point)[None]

    def step_to(self, point: Float[Array, "2 d"]) -> Float[Array, " d"]:
        return two_float.minus(point[:, None], self.origin)[0]


class Batch(NamedTuple):
    X: Any  # parts by rows by features, or `SparseRows`
    y: Any  # class numbers, with -1 for an unknown label, or targets in parts like X
    weight: Float[Array, " n"] | None  # None for ones

    def checked(self) -> tuple["Batch", Array]:
        """With weights, and with zeros in the rows that have none; and what was wrong with it."""
        weight = jnp.ones(self.X.shape[1]) if self.weight is None else self.weight
        live = (weight > 0)[None, :, None]
        labelled, sparse = self.y is not None and self.y.ndim == 1, isinstance(self.X, SparseRows)
        X, y = jax.tree.map(
            lambda part: jnp.where(live if part.ndim == 3 else weight > 0, part, 0),
            (None if sparse else self.X, self.y),
        )
        X, values = (self.X, self.X.rows.values) if sparse else (X, X)
        finite = jnp.isfinite(values).all() & (y is None or labelled or jnp.isfinite(y).all())
        fault = flag(
            labelled and (y < 0).any(), Status.BAD_LABELS, flag(~finite, Status.NOT_FINITE)
        )
        valid = (jnp.isfinite(weight) & (weight >= 0)).all()
        return Batch(X, y, weight), flag(~valid, Status.BAD_WEIGHTS, fault)


def read_features(features: object) -> tuple[int, Columns]:
    """Their number and names, from a number, a list of names, or some rows."""
    if isinstance(features, numbers.Number):
        return settings.count("features", features), None
    if isinstance(features, list | tuple) and {type(name) for name in features} == {str}:
        if len(set(features)) < len(features):
            raise InputError(f"features names a column twice: {features}.")
        return len(features), tuple(features)
    return read_header(features)


def read_batch(
    X: Examples,
    sample_weight: ArrayLike | None,
    n_features: int,
    columns: Columns,
    y: ArrayLike | None = None,
    targets: Labels | int | None = None,
    sparse: bool = False,
) -> Batch:
    """Rows, or one row as a vector or a dict, with `targets` numbers or one label for each."""
    sparse = sparse and stays_sparse(X)
    values: Any = X if sparse else _values(X, columns)
    if single := values.ndim == 1:
        values = values[None]
        y, sample_weight = (
            None if part is None else _as_one_row(part) for part in (y, sample_weight)
        )
    elif (index := frames.index_of(X)) is not None:
        y = frames.align_rows(y, index, "y")
        sample_weight = frames.align_rows(sample_weight, index, "sample_weight")
    if values.ndim != 2 or values.shape[1] != n_features:
        found = f"{values.shape[1]} values" if single else f"shape {values.shape}"
        raise InputError(f"X has {found}, but the learner has {n_features} features in each row.")
    n_rows = values.shape[0]
    weight = read_weights(sample_weight, n_rows, part=True)
    parts = _sparse_rows(values, weight) if sparse else two_float.of(values)
    live = None if weight is None or is_traced(weight) else weight > 0
    if isinstance(parts, np.ndarray) and not np.isfinite(parts[0]).all():
        for row, column in np.argwhere(~np.isfinite(parts[0])):
            if live is None or live[row]:
                where = f"row {row}, {column_name(columns, column)}"
                raise InputError(not_finite("X", values[row, column], where))
    if isinstance(targets, Labels):
        y = _class_numbers(y, targets, n_rows, weight)
    elif targets is not None:
        y = two_float.of(read_numbers(y, n_rows, "y", live))
        if y.shape[2] != targets:
            raise InputError(f"y has {y.shape[2]} columns, but the learner has {targets} targets.")
    if sparse:
        return _padded(Batch(np.zeros((1, n_rows, 0)), y, weight), n_rows)._replace(X=parts)
    batch = Batch(parts, y, weight)
    return batch if n_rows == 1 or (n_rows and is_traced(batch)) else _padded(batch, n_rows)


def _sparse_rows(X: Any, weight: AnyArray | None) -> SparseRows:
    some = weight is None or is_traced(weight) or weight.any()
    rows, origin, _ = read_sparse(X, weight if some else None, padded_size(X.shape[0]), None, True)
    assert origin is not None
    return SparseRows(rows, (jnp if is_traced(origin) else np).stack([origin.coarse, origin.fine]))


def _values(X: Any, columns: Columns) -> Any:
    if type(X) is np.ndarray and X.dtype.kind in "biuf":
        return X
    if is_sparse(X := dense_if_traced(X)) or frames.as_frame(X) is not None:
        return read_table(X, columns).take(slice(None))
    if isinstance(X, Mapping) or frames.index_of(X) is not None:  # a dict, or a row of a frame
        if missing := [name for name in columns or () if name not in X]:
            raise InputError(f"The example lacks {missing}.")
        if columns is None and isinstance(X, dict):
            raise InputError("For examples that are dicts, give init the names of the features.")
        X = [X[name] for name in columns] if columns else X
    if is_traced(X) or _is_finite_on_accelerator(X):
        return jnp.asarray(X)
    single = as_array(X, "X").ndim == 1
    values = read_table(as_array(X, "X")[None] if single else X, columns).take(slice(None))
    return values[0] if single else values


def _is_finite_on_accelerator(X: Any) -> bool:
    """Any other array is read by the host, which names what is wrong with it."""
    return hardware.is_on_accelerator(X) and not jnp.iscomplexobj(X) and bool(jnp.isfinite(X).all())


def _as_one_row(values: ArrayLike) -> AnyArray:
    values = jnp.asarray(values) if is_traced(values) else as_array(values, "y")
    return values.reshape(1, -1) if values.size > 1 else values.reshape(-1)


def _class_numbers(y: Any, labels: Labels, n_rows: int, weight: AnyArray | None) -> Any:
    if n_rows == 1 and isinstance(y, np.ndarray) and y.size == 1 and y.item() in labels.values:
        return np.array([labels.values.index(y.item())], np.int32)
    if not n_rows:
        return np.zeros(0, np.int32)
    rows = labels.encode(y, assemble(np.empty(n_rows), n_rows, weight, None, None)).rows
    return jnp.where(rows.fault == Status.BAD_LABELS, -1, rows.y) if is_traced(y) else rows.y


def _padded(batch: Batch, n_rows: int) -> Batch:
    """To one of a few sizes, so that batches of any length cost few compilations."""
    size = padded_size(max(n_rows, 1))

    def padded(part: AnyArray) -> Any:
        if size == n_rows:
            return part
        whole, rows = list(part.shape), (slice(None),) * (part.ndim // 2) + (slice(n_rows),)
        whole[part.ndim // 2] = size
        if isinstance(part, jax.Array):
            return jnp.zeros(whole, part.dtype).at[rows].set(part)
        longer = np.zeros(whole, part.dtype)
        longer[rows] = part
        return longer

    weight = np.ones(n_rows, working_dtype()) if batch.weight is None else batch.weight
    return Batch(padded(batch.X), None if batch.y is None else padded(batch.y), padded(weight))
