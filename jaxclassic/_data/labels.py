"""Class labels: the user's own outside, and numbers from 0 inside."""

import dataclasses
import numbers
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxclassic._backend import hardware, processes
from jaxclassic._base.errors import InputError, TracingError
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import is_traced, stored_as
from jaxclassic._base.status import Status, flag
from jaxclassic._data import settings
from jaxclassic._data.boundary import Data
from jaxclassic._data.categories import are_missing, is_interval, plain_category, unique
from jaxclassic._data.frames import align_rows
from jaxclassic._data.tables import as_array, as_vector


@stored_as("Labels")
@dataclasses.dataclass(frozen=True)
class Labels:
    """The classes in order. Hashable, so that it can be a static field."""

    values: tuple[Any, ...]
    dtype: str

    @staticmethod
    def of(classes: NDArray[Any]) -> "Labels":
        return Labels(tuple(classes.tolist()), classes.dtype.str)

    @staticmethod
    def given(classes: object, n_classes: int) -> "Labels":
        """The classes of a model built from parameters: 0, 1, ... unless they are named."""
        array = np.arange(n_classes) if classes is None else read_labels(classes, None, "classes")
        if len(array) != n_classes or len(set(array.tolist())) != n_classes:
            raise InputError(f"classes must be {n_classes} distinct labels, not {classes!r}.")
        return Labels.of(array)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def array(self) -> NDArray[Any]:
        return np.array(self.values, self.dtype)

    def decode(self, index: AnyArray) -> Any:
        """The labels for class numbers. Under a trace, -1 stands for a NaN score."""
        on_device = self._on_device()
        if not is_traced(index) and (on_device is None or not hardware.is_on_accelerator(index)):
            labels = self.array[np.asarray(index)]
            stays = isinstance(index, jax.Array) and on_device is not None
            return jax.device_put(labels.astype(on_device.dtype)) if stays else labels
        if on_device is None:
            raise TracingError(
                f"A trace cannot hold labels such as {self.values[-1]!r}. Call predict_index, "
                f"and look its result up in model.classes afterwards."
            )
        if on_device.dtype.kind == "b":
            return jnp.asarray(on_device)[index] & (index >= 0)
        if on_device.dtype.kind == "f":
            return jnp.where(index >= 0, jnp.asarray(on_device)[index], jnp.nan)
        # The mark of a NaN score must not be a class.
        mark = -1 if -1 not in self.values else min(self.values) - 1
        return jnp.where(index >= 0, jnp.asarray(on_device)[index], mark)

    def encode(self, y: object, data: Data) -> Data:
        """`data` with the number of each row's class. Rows of weight 0 may hold anything."""
        if is_traced(y):
            on_device = self._on_device()
            if on_device is None:
                raise TracingError(f"A traced y cannot hold labels such as {self.values[-1]!r}.")
            y = as_vector(jnp.asarray(y), data.n_rows, "y")
            order = np.argsort(on_device)
            method = "compare_all" if len(self) <= 64 else "scan"  # the first is rows by classes
            rank = jnp.searchsorted(on_device[order], y, method=method)
            index = jnp.asarray(order, jnp.int32)[jnp.minimum(rank, len(self) - 1)]
            unknown = (jnp.asarray(on_device)[index] != y) & (data.rows.weight[: data.n_rows] > 0)
            return data.with_targets(index, flag(unknown.any(), Status.BAD_LABELS))
        y = align_rows(y, data.index, "y")
        return self._numbered(*distinct(read_labels(y, data.n_rows, live=data.live)), data)

    def _numbered(self, found: NDArray[Any], inverse: NDArray[np.integer], data: Data) -> Data:
        if tuple(found.tolist()) == self.values:
            return data.with_targets(inverse.astype(np.int32, copy=False))
        numbers = {label: number for number, label in enumerate(self.values)}
        codes = np.array([numbers.get(label, -1) for label in found.tolist()], np.int32)[inverse]
        strays = np.flatnonzero((codes < 0) & (True if data.live is None else data.live))
        if strays.size:
            raise InputError(
                f"y holds {found.tolist()[inverse[strays[0]]]!r} in row {strays[0]}, "
                f"which is not one of the classes {list(self.values)}."
            )
        return data.with_targets(np.maximum(codes, 0))

    def _on_device(self) -> Any:
        """The classes in a dtype of JAX's, or None if there is none that holds them."""
        array = self.array
        if array.dtype.kind not in "biuf":
            return None
        narrow = array.astype(
            jax.dtypes.canonicalize_dtype(int if array.dtype.kind == "u" else array.dtype)
        )
        return narrow if (narrow == array).all() else None


def find_classes(
    y: object, data: Data, n_classes: int | None, *, clusters: bool = False
) -> tuple[Data, Labels]:
    """The classes of training rows, and `data` with each row's class number.

    Unless they are `clusters`, or `n_classes` is given, labels that hardly repeat are refused.
    """
    if n_classes is not None:
        n_classes = settings.count("n_classes", n_classes, low=2)
    if is_traced(y):
        dtype = jnp.asarray(y).dtype
        boolean = dtype.kind == "b"
        if n_classes is None and not boolean:
            raise TracingError(
                "y is traced, so its classes cannot be counted. Pass n_classes=, "
                "with labels from 0 to n_classes - 1."
            )
        labels = Labels.of(np.arange(2 if boolean else n_classes or 0).astype(dtype))
        return labels.encode(y, data), labels
    y = read_labels(align_rows(y, data.index, "y"), data.n_rows, live=data.live)
    seen, inverse = distinct(y)
    counted = inverse if data.live is None else inverse[data.live]
    classes = seen if data.live is None else seen[distinct(counted)[0]]
    if processes.are_several(data.devices):
        found = processes.gather(data.devices, [classes.tolist(), classes.dtype.str])
        parts = [np.array(values, dtype) for values, dtype in found if values]
        if len({part.dtype.kind in "OU" for part in parts}) > 1:
            raise InputError("y holds strings in some processes, and numbers in others.")
        classes = distinct(np.concatenate(parts or [classes]))[0]
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise InputError(
            f"y holds {classes[classes != classes.round()][0]:g}, which looks like a measurement "
            f"and not a class. Use a regression, or make the labels integers or strings."
        )
    if n_classes is None and not clusters:
        _refuse_regression_target(classes, counted, len(counted) + data.others)
    if n_classes is not None and n_classes != len(classes):
        if classes.dtype.kind not in "iuf" or classes[0] < 0 or classes[-1] >= n_classes:
            raise InputError(f"n_classes is {n_classes}, but y has the classes {classes.tolist()}.")
        classes = np.arange(n_classes).astype(classes.dtype)
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}. Two or more are needed.")
    labels = Labels.of(classes)
    return labels._numbered(seen, inverse, data), labels


def _refuse_regression_target(
    classes: NDArray[Any], indices: NDArray[np.integer], n_rows: int
) -> None:
    """A classifier's size grows with the classes, and an SVM's with their square."""
    k = len(classes)
    if k <= 20:
        return
    # Codes for classes lie close together, and prices far apart. Round prices do repeat.
    spread_out = classes.dtype.kind in "iuf" and float(classes[-1]) - float(classes[0]) > 10 * k
    one_each = k > 0.75 * n_rows and (spread_out or k > 50)
    mostly_single = (
        spread_out and k > max(100, n_rows / 4) and (np.bincount(indices) == 1).sum() > k / 2
    )
    if one_each or mostly_single:
        raise InputError(
            f"y has {k:,} distinct values in {n_rows:,} rows, so it looks like a regression target "
            f"or an id, and not like classes. Use linear.fit or mlp.fit_regressor, or put the "
            f"values in bins. If they are classes, pass n_classes={k}."
        )


def read_labels(
    y: object, n_rows: int | None, name: str = "y", live: NDArray[np.bool_] | np.bool_ | None = None
) -> NDArray[Any]:
    """Concrete labels as a vector of numbers, booleans or strings, with none missing."""
    array = as_vector(as_array(y, name), n_rows, name)
    if array.dtype.kind in "OT":
        array = array.astype(object)
        missing = are_missing(array)
    elif array.dtype.kind in "biufUS":
        missing = ~np.isfinite(array) if array.dtype.kind == "f" else np.zeros(len(array), bool)
    else:
        raise InputError(f"{name} must hold integers, strings or booleans, not {array.dtype}.")
    needed = missing if live is None else missing & live
    if needed.any():
        raise InputError(
            f"{name} has no label in row {needed.argmax()}. Fill it in, or drop the row."
        )
    if missing.any():
        array = np.where(missing, array[missing.argmin()], array)
    if array.dtype.kind == "S":
        return array.astype(str)
    return _of_one_kind(array, name) if array.dtype.kind == "O" else array


def distinct(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted distinct labels, and each row's index among them."""
    if labels.dtype.kind != "O":
        return unique(labels)
    cells = labels.tolist()  # hashing objects is far quicker than sorting them
    indices = {label: rank for rank, label in enumerate(sorted(set(cells)))}
    inverse = np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells))
    return np.array([str(label) for label in indices], object), inverse


def _of_one_kind(array: NDArray[Any], name: str) -> NDArray[Any]:
    kinds = set(map(type, array.tolist()))
    if all(issubclass(kind, str) for kind in kinds):
        return array
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        return np.array(array.tolist())
    if kinds == {Decimal} or (len(kinds) == 1 and is_interval(array[0])):
        plain = {label: plain_category(label) for label in set(array.tolist())}
        return _of_one_kind(np.array([plain[label] for label in array.tolist()], object), name)
    raise InputError(
        f"{name} must be all numbers or all strings, but holds "
        f"{' and '.join(sorted(kind.__name__ for kind in kinds))}."
    )
