"""What a table reports, as combinations of the weights of the columns and the bias."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic._base.inputs import Features
from jaxclassic._data import frames
from jaxclassic._data.categories import plain_category
from jaxclassic._data.tables import is_sparse, read_table, sparse_rows
from jaxclassic.features import Chain, Scaler
from jaxclassic.features.chaining import Transform
from jaxclassic.inference.likelihoods import Regression


class Design(NamedTuple):
    """The columns that reach a chain's model, as they were before any scaling at its end."""

    names: tuple[str, ...]
    columns: Any  # an array, or SciPy's by columns
    scale: NDArray[np.float64]  # the model reads (column - zero) / scale
    zero: NDArray[np.float64]
    prepared: Features  # X as the model reads it


class Contrasts(NamedTuple):
    names: list[str]
    labels: list[str]  # the names as they are printed
    matrix: scipy.sparse.csr_array  # from the bias and the weights to the coefficients
    references: list[str]  # printed too


def read_design(model: Regression | Chain, X: Features) -> Design:
    steps: list[Transform] = []
    names = None
    while isinstance(model, Chain):
        steps, names, model = [*steps, *model.transforms], model.features or names, model.model
    scalers: list[Scaler] = []
    while steps and isinstance(last := steps[-1], Scaler):
        steps, scalers = steps[:-1], [last, *scalers]
    prepared = unscaled = Chain(tuple(steps), model).prepare(X)
    scale, zero = np.ones(model.n_features), np.zeros(model.n_features)
    for scaler in scalers:
        mean, own = scaler._on_host()
        prepared, zero, scale = scaler.transform(prepared), zero + scale * mean, scale * own
    names = model.columns or names
    if is_sparse(unscaled):
        columns = sparse_rows(unscaled).tocsc()
    else:
        columns = read_table(unscaled, (*scalers, model)[0].columns).take(slice(None))
    return Design(
        names or tuple(f"x{j}" for j in range(len(scale))), columns, scale, zero, prepared
    )


def contrasts_of(
    design: Design, raw: Features, live: NDArray[np.bool_], has_bias: bool
) -> Contrasts:
    """Each category is measured from its column's first one, which joins the bias.

    Without a bias, the first coded column keeps all of its categories, and stands in for one.
    """
    d, groups = len(design.names), _coded_columns(design, live)
    blanks = {j for name, members in groups for j in members if design.names[j] == f"{name}="}
    names = [*design.names, "bias"]  # so that the bias is at -1
    labels = [name + "(blank)" * (j in blanks) for j, name in enumerate(names)]
    matrix = scipy.sparse.lil_array(scipy.sparse.eye_array(d + 1))
    baseline = [0] if has_bias or not groups else [j + 1 for j in groups.pop(0)[1]]
    references = [_first_category(raw, name, members, design.names) for name, members in groups]
    for (_, members), reference in zip(groups, references, strict=True):
        matrix[[j + 1 for j in members], reference + 1] = -1
        matrix[baseline, reference + 1] = 1
    unscale = scipy.sparse.lil_array(scipy.sparse.diags_array(np.append(1, 1 / design.scale)))
    if has_bias:
        unscale[0, 1:] = -design.zero / design.scale
    shown = sorted(set(range(-has_bias, d)) - set(references))
    combined = (matrix.tocsr() @ unscale.tocsr())[np.add(shown, 1)]
    return Contrasts(
        [names[j] for j in shown],
        [labels[j] for j in shown],
        combined,
        [labels[j] for j in references],
    )


def _coded_columns(design: Design, live: NDArray[np.bool_]) -> list[tuple[str, list[int]]]:
    """The columns named like "plan=a" and "plan=b", of which each row has a 1 in just one."""
    candidates: dict[str, list[int]] = {}
    for j, name in enumerate(design.names):
        for position in (position for position, letter in enumerate(name) if letter == "="):
            candidates.setdefault(name[:position], []).append(j)
    groups, taken = [], set[int]()
    for name, members in candidates.items():
        part = design.columns[:, members]
        sums = (np.asarray(each.sum(1)).ravel()[live] for each in (part, abs(part), part != 0))
        if taken.isdisjoint(members) and all((each == 1).all() for each in sums):
            groups.append((name, members))
            taken.update(members)
    return groups


def _first_category(raw: Any, column: str, members: list[int], names: Sequence[str]) -> int:
    """`one_hot` sorts the categories of an unordered dtype, whose own order says which is first."""
    position = {names[j]: j for j in members}
    given = raw[column] if frames.index_of(raw) is not None and column in raw else None
    order = getattr(getattr(given, "dtype", None), "categories", ())
    labels = (f"{column}={plain_category(category)}" for category in order)
    return next((position[label] for label in labels if label in position), members[0])
