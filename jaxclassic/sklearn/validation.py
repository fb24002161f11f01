"""scikit-learn's checks of input. They take longer than a small fit, so plain tables skip most."""

from typing import Any

import numpy as np
import scipy.sparse
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from jaxclassic._base.errors import InputError
from jaxclassic._data.tables import sparse_rows
from jaxclassic.sklearn.arrays import Floats, Matrix

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def checked_rows(estimator: BaseEstimator, X: object, reset: bool = True, **checks: Any) -> Matrix:
    """As `validate_data`, which with `reset` records the columns and otherwise requires them."""
    rows = _plain_rows(X, checks)
    if rows is None:
        return validate_data(estimator, _readable(X, "X"), reset=reset, **checks)
    same_width = rows.shape[1] == getattr(estimator, "n_features_in_", rows.shape[1])
    if rows is not X or not same_width or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    elif reset:
        estimator.n_features_in_ = rows.shape[1]
    return rows


def checked_examples(
    estimator: BaseEstimator, X: object, y: Any, **checks: Any
) -> tuple[Matrix, Floats]:
    """The same, with the targets."""
    if not (_are_plain_targets(y) and y.shape == getattr(X, "shape", ())[:1]):
        return validate_data(estimator, _readable(X, "X"), _readable(y, "y"), **checks)
    of_rows = {name: x for name, x in checks.items() if name not in ("multi_output", "y_numeric")}
    return checked_rows(estimator, X, **of_rows), np.asarray(y)


def _plain_rows(X: Any, checks: dict[str, Any]) -> Floats | None:
    """A table of floats as an array, if the checks would pass it unchanged."""
    if is_pandas_dataframe(X) and len(kinds := set(X.dtypes)) == 1 and kinds <= _FLOATS:
        X = X.to_numpy()
    if type(X) is not np.ndarray or X.ndim != 2 or X.dtype not in _FLOATS:
        return None
    least = checks.get("ensure_min_samples", 1), checks.get("ensure_min_features", 1)
    enough = len(X) >= least[0] and X.shape[1] >= least[1]
    finite = not checks.get("ensure_all_finite", True) or np.isfinite(X).all()
    return X if enough and finite else None


def _are_plain_targets(y: Any) -> bool:
    is_array = type(y) is np.ndarray or (is_pandas_series(y) and isinstance(y.dtype, np.dtype))
    return bool(is_array and y.dtype.kind in "iuf" and np.isfinite(np.asarray(y)).all())


def _readable(values: object, name: str) -> object:
    """In a form that scikit-learn reads rightly.

    It would add a sparse matrix's repeated entries in a dtype that wraps around, and take a null
    in an Arrow dictionary for a category.
    """
    if scipy.sparse.issparse(values):
        return sparse_rows(values)
    if type(values).__module__.startswith("pyarrow"):
        columns = getattr(values, "columns", [values])
        if any(getattr(column, "null_count", 0) for column in columns):
            raise InputError(f"{name} has missing values. Fill them in, or drop the rows.")
    return values
