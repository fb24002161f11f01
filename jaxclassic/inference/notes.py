"""A table's title, and its notes on what makes the inference doubtful."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxclassic.glm import GLM
from jaxclassic.glm.families import Tweedie
from jaxclassic.inference.contrasts import Contrasts
from jaxclassic.inference.covariance import Covariance
from jaxclassic.inference.likelihoods import Floats, Regression
from jaxclassic.logistic import Logistic

_NOTABLE_SHIFT = 0.25  # standard errors, which takes a 95% interval's coverage to 94%
_FEW_GROUPS = 30


def title(model: Regression, n_rows: float, kind: str) -> str:
    name = repr(model.family).removesuffix("()") if isinstance(model, GLM) else type(model).__name__
    errors = "robust (HC3)" if kind == "robust" else kind
    return f"{name} regression of {n_rows:,.10g} rows, with {errors} standard errors"


def ratio_name(model: Regression) -> str | None:
    family = getattr(model, "family", None)
    link = "log" if isinstance(family, Tweedie) else getattr(family, "link", None)
    if isinstance(model, Logistic) or link == "logit":
        return "odds ratio"
    return "ratio" if link == "log" else None


def on_model(model: Regression, contrasts: Contrasts) -> Iterator[str]:
    if contrasts.references:
        yield f"The categories are measured against {_listed(contrasts.references)}."
    if isinstance(model, Logistic) and (len(model.classes) == 2 or model.multiclass == "softmax"):
        first, *others = model.classes.tolist()
        yield f"The odds are of {others[0] if len(others) == 1 else 'each class'} against {first}."
    if (info := model.info) is None:
        return
    if info.l1 is not None and info.l1 > 0:
        yield (
            "The l1 penalty makes this inference doubtful: it shrinks the estimates, and chose "
            "their columns on these same rows. Fit those columns on other rows, with no penalty."
        )
    if info.class_totals is not None:
        yield "The fit's class_weight counts as repeated rows, which makes this inference doubtful."
    if not info.converged:
        yield f"The fit ended as {info.status.name}, so the inference is doubtful."


def on_weights(weight: Floats) -> Iterator[str]:
    n_rows = np.count_nonzero(weight)
    if (weight % 1).any() and not 0.8 < weight.sum() / n_rows < 1.25:
        yield (
            f"Weights count as repeats, so these {n_rows:,} rows stand for {weight.sum():,.0f}. "
            f"If they are survey or precision weights, divide them by their mean."
        )


def on_noise(
    fit: Covariance, variances: Floats, clusters: scipy.sparse.csr_array | None
) -> Iterator[str]:
    if clusters is not None and clusters.shape[0] < _FEW_GROUPS:
        yield f"With only {clusters.shape[0]} groups, clustered errors are often too small."
    if np.isnan(variances).any():
        yield "A coefficient that rests on one row has no robust error: that row has no residual."
    if fit.overdispersed and clusters is None:
        allowed = fit.sandwich.meat is not None
        yield f"The counts vary {fit.dispersion:.1f} times as much as Poisson counts would" + (
            ", which these robust errors allow for."
            if allowed
            else ", so these errors are too small. Use errors='robust'."
        )


def on_coefficients(
    names: list[str], unidentified: NDArray[np.bool_], shifts: Floats
) -> Iterator[str]:
    if unidentified.any():
        yield (
            f"The data do not identify {_listed(np.array(names)[unidentified].tolist())}: "
            f"their columns are constant, or depend on each other. Drop some."
        )
    if shifts.max() > _NOTABLE_SHIFT:
        yield (
            f"The l2 penalty makes this inference doubtful: it moves {names[shifts.argmax()]} by "
            f"about {shifts.max():.2g} standard errors. Fit with l2=0 for intervals and p-values "
            f"that hold."
        )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8:,} more" * (len(names) > 8)
