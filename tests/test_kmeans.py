import jax
import numpy as np
import pytest
import sklearn.cluster
import sklearn.datasets
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import jaxclassic as jc
from tests.helpers import close, course, f32, outside, rng, same_partition

THIRDS = np.arange(300) % 3


def test_course_ex7_steps_and_result():
    X, start = course("ex7data2.mat")["X"], [[3, 3], [6, 2], [8, 5]]
    assert jc.kmeans.from_params(start).predict(X[:3]).tolist() == [0, 2, 1]
    model = jc.kmeans.fit(X, init=start, record=True)
    path = model.info.path.centers
    close(path[1], [[2.4283011, 3.1579242], [5.8135033, 2.6336565], [7.1193869, 3.6166844]], 1e-6)
    close(path[-1], [[1.9539947, 5.0255701], [3.0436712, 1.0154104], [6.0336674, 3.0005251]], 1e-6)
    assert model.sizes.tolist() == [98, 102, 100]
    close(model.inertia, 266.6585196549, 1e-6)


def test_course_iris_best_of_many_starts():
    X = np.loadtxt(outside("course", "iris.csv"), delimiter=",", usecols=(0, 1))
    model = jc.kmeans.fit(X, 3, restarts=100)
    close([model.inertia, model.distortion], [37.1237, 0.24749], 2e-5)
    assert model.sizes.tolist() == [53, 50, 47]
    assert model.restart_distortions.shape == (100,)
    close(model.restart_distortions.min(), model.distortion, 1e-5)


def _digit_products():
    X = sklearn.datasets.load_digits().data
    return np.c_[X, X[:, 1:] * X[:, :-1] / 16, X[:, 8:] * X[:, :-8] / 16]


def _colours():
    image = sklearn.datasets.load_sample_image("china.jpg")[:426].reshape(71, 6, 128, 5, 3)
    return image.mean((1, 3)).reshape(-1, 3)


@pytest.mark.parametrize(
    ("load", "k"),
    [
        (lambda: jc.datasets.load_iris()[0], 3),  # the plain step
        (_colours, 16),  # the incremental tally
        (lambda: sklearn.datasets.load_digits().data, 30),  # one bound for each row
        (_digit_products, 40),  # bounds for groups of centres
    ],
)
def test_the_same_start_gives_scikit_learns_float64_partition(load, k):
    X = load()
    start = X[rng().choice(len(X), k, replace=False)] + rng(1).normal(0, 0.01, (k, X.shape[1]))
    peer = sklearn.cluster.KMeans(k, init=start, n_init=1, tol=0).fit(X)
    model = jc.kmeans.fit(X, init=start, tol=0)
    np.testing.assert_array_equal(model.predict(X), peer.labels_)
    np.testing.assert_array_equal(model.sizes, np.bincount(peer.labels_))
    close(model.inertia, peer.inertia_, 1e-5)
    assert (np.diff(model.info.history) <= 1e-6 * model.distortion).all()


def test_bounds_give_the_same_partition_across_devices():
    X = np.tile(_digit_products(), (2, 1))
    spread = jc.kmeans.fit(X, 12, restarts=2, devices=jax.devices())
    np.testing.assert_array_equal(spread.predict(X), jc.kmeans.fit(X, 12, restarts=2).predict(X))


def test_map_coordinates_keep_their_partition_at_any_batch_size():
    C = np.array([48.85, 2.35]) + 0.004 * np.array([[0, 0], [1, 0], [0, 1]])
    X = (C[THIRDS] + rng().normal(0, 3e-4, (300, 2))).astype(f32)
    model = jc.kmeans.fit(X, 3)
    assert same_partition(model.predict(X), THIRDS)
    np.testing.assert_array_equal(model.predict(np.tile(X, (250, 1)))[-300:], model.predict(X))


@pytest.mark.parametrize("d", [2, 40])
def test_two_close_clusters_far_from_a_third(d):
    C = np.array([[0.0] * d, [1e5] * d, [1e5 + 2] + [1e5] * (d - 1)])
    y = np.maximum(np.arange(300) % 6 - 3, 0)  # most rows, and so the origin, are far from the pair
    X = C[y] + rng().normal(0, 0.1, (300, d))
    model = jc.kmeans.fit(X, 3)
    assert same_partition(model.predict(X), y)
    close(model.inertia, sum(X[y == c].var(0).sum() * (y == c).sum() for c in range(3)), 5e-3)
    close(model.transform(X), cdist(X, model.centers), 1e-3, 0.02)


@pytest.mark.interface
def test_fewer_distinct_points_than_k_is_said():
    X = np.repeat([[0, 0], [1, 0], [5, 5]], 100, axis=0)
    with pytest.warns(jc.DataWarning, match="only 3 distinct points"):
        model = jc.kmeans.fit(X, 5)
    assert model.inertia == 0
    assert {tuple(center) for center in model.centers.tolist()} == {(0, 0), (1, 0), (5, 5)}
    assert model.sizes.tolist() == [100, 100, 100, 0, 0]


@pytest.mark.interface
def test_a_dominant_column_is_named_and_cluster_numbers_do_not_depend_on_the_key():
    r, y = rng(), THIRDS
    X = np.c_[r.normal(5e4, 1.5e4, 300), r.normal(y * 5, 0.5), r.normal((y == 1) * 3, 0.3)]
    with pytest.warns(jc.DataWarning, match="column 0 makes up.*standardise"):
        jc.kmeans.fit(X, 3)
    scaled = X / X.std(0)
    labels = [jc.kmeans.fit(scaled, 3, key=key).predict(scaled) for key in range(10)]
    assert same_partition(labels[0], y)
    assert (np.array(labels) == labels[0]).all()


@pytest.mark.interface
def test_an_empty_cluster_is_reseeded_or_dropped():
    X = 10.0 * np.eye(3)[THIRDS, :2] + rng().normal(size=(300, 2))
    start = [[10, 0], [500, 500], [0, 5]]
    assert same_partition(jc.kmeans.fit(X, init=start).predict(X), THIRDS)
    dropped = jc.kmeans.fit(X, init=start, empty="drop")
    assert dropped.sizes.tolist() == [100, 200]
    close(dropped.centers[1], X[THIRDS > 0].mean(0))


def test_label_changes_that_cancel_do_not_stop_it():
    X = np.array([[0, 0], [0, 1], [10, 0], [10, 1], [4, 30], [6, -30.0]])
    start = np.array([[4.0, 1.0], [6.0, 0.0]])
    peer = sklearn.cluster.KMeans(2, init=start, n_init=1, tol=0).fit(X)
    close(jc.kmeans.fit(X, init=start, tol=0).centers, peer.cluster_centers_, 1e-5, 1e-5)


@pytest.mark.interface
def test_cosine_clusters_directions_and_refuses_a_row_of_zeros():
    X = (np.eye(3)[THIRDS] + rng().normal(0, 0.05, (300, 3))) * 10 ** rng().uniform(-9, 9, (300, 1))
    model = jc.kmeans.fit(X, 3, metric="cosine")
    assert same_partition(model.predict(X), THIRDS)
    close(np.linalg.norm(model.centers, axis=1), 1)
    X[4] = 0
    with pytest.raises(jc.InputError, match="all zeros"):
        jc.kmeans.fit(X, 3, metric="cosine")


@pytest.mark.interface
def test_random_starts_never_use_rows_of_weight_zero():
    X, weight = rng().normal(size=(300, 2)), np.arange(300) < 3
    model = jc.kmeans.fit(X, 3, init="random", restarts=1, sample_weight=weight, record=True)
    close(np.sort(model.info.path.centers[0], 0), np.sort(X[:3], 0), 1e-5)


@pytest.mark.interface
def test_the_elbow_is_found_or_denied():
    blobs = 10.0 * np.eye(3)[THIRDS, :2] + rng().normal(size=(300, 2))
    found = jc.kmeans.elbow(blobs, range(1, 9))
    assert found.suggested == 3
    close(found.distortions[0], blobs.var(0).sum())
    assert "no clear elbow" in jc.kmeans.elbow(rng().normal(size=(300, 2)), range(1, 9)).reading


def test_a_cluster_is_counted_past_two_to_the_24():
    X = np.zeros((2**24 + 2**20, 1), np.int8)
    X[:2] = 100
    model = jc.kmeans.fit(X, init=[[1], [99]])
    assert model.sizes.tolist() == [2**24 + 2**20 - 2, 2]
    assert model.centers.tolist() == [[0], [100]]


@given(st.integers(0, 999), st.integers(-12, 12), st.sampled_from([0, 1e3, 1e9]))
def test_any_units_give_centres_that_are_the_means_of_their_nearest_rows(seed, power, offset):
    Z = rng(seed).normal(size=(rng(seed).integers(257, 512), 2))
    X = (Z + offset) * 10.0**power
    model = jc.kmeans.fit(X, 3, tol=0)
    labels = model.predict(X)
    means = np.array([Z[labels == c].mean(0) for c in range(3)])
    np.testing.assert_array_equal(cdist(Z, means).argmin(1), labels)
    close(model.inertia / 100.0**power, np.square(Z - means[labels]).sum())


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_distances_beyond_float32_are_an_error(scale):
    with pytest.raises(jc.NumericalError, match="Rescale"):
        jc.kmeans.fit(rng().normal(size=(300, 2)) * scale, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "at least 1"),
        ({"k": 2.5}, "integer"),
        ({"k": 11}, "only 10 rows"),
        ({"k": 2, "init": "best"}, "k-means"),
        ({"k": 2, "init": np.ones((2, 3))}, r"shape \(2, 2\)"),
    ],
)
@pytest.mark.interface
def test_bad_settings_are_named(options, message):
    with pytest.raises(jc.InputError, match=message):
        jc.kmeans.fit(np.ones((10, 2)), **options)
