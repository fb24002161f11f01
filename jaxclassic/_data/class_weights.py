"""A weight for each class, folded into the weights of the rows."""

import dataclasses
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxclassic._base.errors import InputError
from jaxclassic._base.info import Info
from jaxclassic._base.pytree import is_traced, pytree, static
from jaxclassic._base.status import Status
from jaxclassic._data import frames, settings
from jaxclassic._data.categories import find_categories, plain_category
from jaxclassic._data.labels import Labels
from jaxclassic._data.rows import Rows
from jaxclassic._data.tables import as_array

ClassWeight = Literal["balanced"] | Mapping[Any, settings.Scalar] | ArrayLike | None


@pytree
class ClassWeights:
    """Factors in the order of the classes. If `balanced`, each class first gets the same total."""

    factors: Float[Array, " k"]
    balanced: bool = static()

    def apply(self, rows: Rows) -> Rows:
        factors = self.factors
        if self.balanced:
            totals = class_totals(rows, len(factors))
            factors *= totals.sum() / (totals > 0).sum() / jnp.where(totals > 0, totals, 1)
        return dataclasses.replace(rows, weight=rows.weight * factors[rows.y])


def with_class_weights(rows: Rows, weights: ClassWeights | None) -> Rows:
    return rows if weights is None else weights.apply(rows)


def requiring_two_classes(info: Info, rows: Rows, n_classes: int) -> Info:
    """`info`, failed if the weights leave only one class."""
    present = (class_totals(rows, n_classes) > 0).sum()
    return dataclasses.replace(info, code=jnp.where(present < 2, Status.ONE_CLASS, info.code))


def class_totals(rows: Rows, n_classes: int) -> Float[Array, " k"]:
    """The weight of each class."""
    classes = jnp.arange(n_classes)[:, None]
    return rows.sum(
        lambda block: jnp.where(classes == block.y[None], block.weight[None], 0).sum(1),
        width=n_classes,
    )


def read_class_weights(class_weight: Any, labels: Labels, y: object = None) -> ClassWeights | None:
    """None, "balanced", weights by label (1 for those left out), or a weight for each in order.

    Weights by label are a dict, a pandas Series, or a frame of labels and weights. They may name a
    class that only rows of weight 0 have in `y`, as in a fold, or any class if they leave none out.
    """
    if class_weight is None:
        return None
    balanced = isinstance(class_weight, str)
    if balanced:
        settings.choice("class_weight", class_weight, ("balanced",))
        class_weight = {}
    class_weight = _by_label(class_weight, labels)
    if isinstance(class_weight, Mapping):
        class_weight = {plain_category(label): factor for label, factor in class_weight.items()}
        unknown = [label for label in class_weight if label not in labels.values]
        if unknown and y is not None and not is_traced(y):
            seen = set(map(plain_category, find_categories(as_array(y, "y").ravel())[0]))
            unknown = [label for label in unknown if label not in seen]
        if unknown and not class_weight.keys() >= set(labels.values):
            raise InputError(
                f"class_weight names {unknown}, but the classes are {list(labels.values)}."
            )
        class_weight = [class_weight.get(label, 1.0) for label in labels.values]
    if not is_traced(class_weight):
        class_weight = as_array(class_weight, "class_weight")
    if getattr(class_weight, "ndim", 1) == 0 or len(class_weight) != len(labels):
        raise InputError(f"class_weight must have a weight for each of the {len(labels)} classes.")
    factors = [settings.number("class_weight", factor) for factor in class_weight]
    xp: ModuleType = jnp if is_traced(factors) else np
    return ClassWeights(xp.stack(factors), balanced)


def _by_label(class_weight: Any, labels: Labels) -> Any:
    """A Series or a frame as a dict, if it has labels."""
    found = frames.labelled_values(class_weight, "class_weight")
    if found is None:
        return class_weight
    found = {plain_category(label): factor for label, factor in found.items()}
    if found.keys() >= set(labels.values):  # value_counts lists unused categories too
        return {label: found[label] for label in labels.values}
    index = frames.index_of(class_weight)
    numbered = index is not None and class_weight.ndim == 1 and frames.is_default_index(index)
    return class_weight if numbered and len(found) == len(labels) else found
