"""K-means refuses clusters of ids, and takes every measurement that looks a little like one."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxclassic as jc
from jaxclassic.sklearn import KMeans, MiniBatchKMeans
from tests.helpers import rng, same_partition

pytestmark = [pytest.mark.interface, pytest.mark.filterwarnings("ignore:.*makes up over")]

GROUP = np.arange(300) % 3
BLOBS = 8.0 * np.eye(3)[GROUP, :2] + rng().normal(size=(300, 2))
ROW_NUMBERS = np.arange(300)


def beside(column, name=None):
    X = np.c_[BLOBS, column]
    return X if name is None else pd.DataFrame(X, columns=["a", "b", name])


IDS = {
    "row numbers": beside(ROW_NUMBERS),
    "shuffled": beside(rng().permutation(300) + 15_600_000, "customer"),
    "gappy": beside(rng().choice(3000, 300, replace=False)),
    "a few rows twice": beside(np.r_[ROW_NUMBERS[5:], ROW_NUMBERS[-5:]]),
    "far apart, but named": beside(rng().integers(10**8, size=300), "CustomerID"),
    "repeated, but named": beside(ROW_NUMBERS // 5, "store_id"),
    "sparse": scipy.sparse.csr_array(beside(ROW_NUMBERS)),
    "batches": lambda: np.split(beside(ROW_NUMBERS), 30),
}


@pytest.mark.parametrize("X", IDS.values(), ids=IDS)
def test_a_column_of_ids_that_decides_the_clusters_is_refused_by_name(X):
    name = repr(X.columns[2]) if isinstance(X, pd.DataFrame) else 2
    with pytest.raises(jc.InputError, match=f"column {name} holds ids.*Drop it.*check_ids=False"):
        jc.kmeans.fit(X, 3)


@pytest.mark.parametrize("fit", [jc.kmeans.fit, jc.online.kmeans.fit, jc.online.kmeans.init])
def test_every_fit_refuses_ids_unless_it_is_told_not_to(fit):
    with pytest.raises(jc.InputError, match="column 'n' holds ids"):
        fit(beside(ROW_NUMBERS, "n"), 3)
    result = fit(beside(ROW_NUMBERS, "n"), 3, check_ids=False)
    centers = np.sort(getattr(result, "model", result).centers[:, 2])
    np.testing.assert_allclose(centers, [50, 150, 250], atol=15)


def test_the_elbow_refuses_ids_and_rows_of_weight_zero_do_not_hide_them():
    X = beside(np.where(ROW_NUMBERS < 200, ROW_NUMBERS, 0))
    with pytest.raises(jc.InputError, match="holds ids"):
        jc.kmeans.elbow(X, [2, 3], sample_weight=ROW_NUMBERS < 200)


def test_a_chain_refuses_a_named_id_after_scaling_and_finds_the_groups_without_it():
    frame, scaled = beside(ROW_NUMBERS, "id"), (jc.features.standardize, jc.kmeans.fit)
    with pytest.raises(jc.InputError, match="column 'id' holds ids"):
        jc.features.chain(*scaled)(frame, k=6)
    model = jc.features.chain(partial(jc.features.select, drop=["id"]), *scaled)(frame, k=3)
    assert same_partition(model.predict(frame), GROUP)


def spaced(step):
    """Three runs of evenly spaced values, far apart."""
    return step * (ROW_NUMBERS // 3 + 1000 * GROUP)


MEASUREMENTS = {
    "beside constants": np.c_[np.ones((300, 2)), spaced(1)],
    "coordinates": np.c_[spaced(1), spaced(1)[::-1], spaced(1)],
    "pixels": beside(rng().integers(40, size=300) + 200 * GROUP),
    "incomes": beside(rng().normal(30_000 * (1 + GROUP), 2000).round()),
    "timestamps": beside(1_700_000_000 + spaced(1)),
    "minutes": beside(spaced(60)),
    "named as a time": beside(spaced(1), "days_open"),
    "ids that decide nothing": np.c_[1000 * BLOBS, ROW_NUMBERS],
}


@pytest.mark.parametrize("X", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_measurements_in_whole_units_are_clustered(X):
    assert same_partition(jc.kmeans.fit(X, 3).predict(X), GROUP)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_the_estimators_take_any_column_as_scikit_learns_do(kind):
    X = beside(spaced(1))
    assert same_partition(kind(3, n_init=10, random_state=0).fit(X).labels_, GROUP)
