"""The accelerator's branch, run on the CPU: its answers, and when it is taken."""

import contextlib
import re

import jax
import numpy as np
import pytest
import sklearn.svm
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from benchmarks.models import MODELS, RECOMMENDERS, answers, disagreement, tolerance
from jaxclassic._backend import hardware
from jaxclassic.svm.projected import ascend, extremes
from tests.helpers import close, compilations, element, f32, rng, same_partition

ROWS = 2400


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a test's rows make several of an accelerator's blocks."""
    monkeypatch.setattr(hardware, "_ACCELERATOR", hardware._ACCELERATOR._replace(block_rows=640))


@pytest.fixture
def gpu():
    with jc.tuned_for("gpu"):
        yield


@pytest.mark.parametrize("name", MODELS)
def test_a_weighted_batch_over_several_blocks_agrees_with_the_cpu(name, small_blocks):
    model = MODELS[name]
    X, y = model.data(ROWS)
    weights = rng().integers(3, size=(2, ROWS)).astype(f32)

    def predictions(weight):
        return model.predict(model.fit(X, y, sample_weight=weight), X)

    with jc.tuned_for("gpu"):
        found = jax.jit(jax.vmap(predictions))(weights)
    for weight, own in zip(weights, found, strict=True):
        assert disagreement(own, predictions(weight)) < model.tolerance


@pytest.mark.parametrize("name", RECOMMENDERS)
def test_a_recommender_agrees_with_the_cpu(name):
    with jc.tuned_for("gpu"):
        found = answers(name)
    assert disagreement(found, answers(name)) < tolerance(name)


def test_the_kernel_svm_with_its_working_sets_is_libsvms(gpu):
    X = rng().normal(size=(2600, 50)).astype(f32)
    y, weight = X[:, 0] * X[:, 1] > 0, rng(1).integers(1, 3, 2600)

    def fit(C):
        return jc.svm.fit(X, y, C=C, kernel=jc.kernels.Gaussian(5.0), sample_weight=weight)

    machines = jc.check(jax.vmap(fit)(f32([1, 10])))
    for index, C in enumerate([1, 10]):
        expected = sklearn.svm.SVC(C=C, gamma=1 / 50).fit(X, y, weight).decision_function(X)
        close(element(machines, index).decision_function(X), expected, atol=5e-3)


@given(st.integers(0, 2**16), st.sampled_from([1e-3, 1, 1e4]), st.sampled_from([1, 3, 200]))
def test_projected_steps_keep_the_duals_constraints_and_never_lose(seed, C, rank):
    r = rng(seed)
    Z, y = r.normal(size=(64, rank)), np.resize([1.0, -1.0, -1.0], 64)
    K, limit = f32(Z @ Z.T / rank), C * y * r.integers(3, size=64)
    low, high = f32(np.minimum(limit, 0)), f32(np.maximum(limit, 0))
    beta, g = map(np.float64, jax.jit(ascend)(K, 0 * low, f32(y), low, high, 1e-3))
    assert ((low <= beta) & (beta <= high)).all()
    assert abs(beta.sum()) <= 1e-5 * np.abs(beta).sum()
    close(g, y - K @ beta, atol=1e-5 * (1 + np.abs(beta).sum()))
    assert beta @ (y + g) > 0
    if rank == 200:  # so that no step of SMO is left to take
        assert np.subtract(*extremes(f32(beta), g, low, high)) <= 1e-3


# Inputs on which plain float32 is wrong, from the host and from the device.
from_either_side = pytest.mark.parametrize("placed", [np.asarray, jax.device_put])
GROUP = np.arange(300) % 3


@from_either_side
@pytest.mark.parametrize(
    ("centers", "noise"),
    [
        ([-33.87, 151.21] + 0.005 * np.eye(3, 2), 3e-4),
        ([[0, 0], [2e5, 1e5], [2e5, 1e5 + 3]], 0.1),
    ],
    ids=["map coordinates", "two close clusters and a far one"],
)
def test_kmeans_keeps_clusters_apart_under_an_offset(centers, noise, placed, gpu):
    narrow = np.asarray(centers)[GROUP] + rng().normal(0, noise, (300, 2))
    X = np.tile(narrow, 6).astype(f32)  # wide enough for distances by a product
    model = jc.kmeans.fit(placed(X), 3)
    assert same_partition(model.predict(placed(X)), GROUP)
    close(model.inertia, sum(100 * X[g == GROUP].var(0, float).sum() for g in range(3)), 2e-2)


@from_either_side
@pytest.mark.parametrize("kind", ["timestamps", "units", "one-hot", "nearly collinear"])
def test_least_squares_is_right_on_awkward_columns(kind, placed, gpu):
    z = rng().normal(size=(300, 3))
    X, weights = {
        "timestamps": (np.int32(1_700_000_000 + 50 * z), [0.5, -1, 2]),
        "units": (f32(z * [1e6, 1e-3, 1]), [1e-6, 1e3, 1]),
        "one-hot": (f32(np.eye(3)[GROUP]), [-3, 1, 2]),
        "nearly collinear": (f32(z[:, :1] + 1e-3 * z * [0, 1, 1000]), [3, -2, 1]),
    }[kind]
    y = (X - X.mean(0, float)) @ weights
    close(jc.linear.fit(placed(X), y).weights, weights, 2e-3)


@from_either_side
def test_logistic_regression_ignores_a_columns_offset_and_units(placed, gpu):
    Z = rng().normal(size=(300, 3))
    y = Z[:, 1] + rng(1).logistic(size=300) > 0
    X = f32(Z * [1e6, 1, 1e-4] + [1.7e9, 0, 0])
    peer = sm.Logit(y, design := sm.add_constant(Z)).fit(disp=False).predict(design)
    close(jc.logistic.fit(placed(X), y, l2=0).predict_proba(X)[:, 1], peer, atol=1e-3)


@from_either_side
def test_a_gaussian_svm_ignores_a_shift(placed, gpu):
    X = f32(rng().normal(size=(300, 12)) + 4000)
    y = np.square(X[:, :2] - 4000).sum(1) > 1.4
    expected = sklearn.svm.SVC(gamma=1 / 8).fit(X - 4000, y).decision_function(X - 4000)
    machine = jc.svm.fit(placed(X), y, kernel=jc.kernels.Gaussian(2.0))
    close(machine.decision_function(placed(X)), expected, atol=5e-3)


@from_either_side
def test_pca_and_the_detector_see_an_exact_relation(placed, gpu):
    used = rng().normal(40, 5, 300).round(1)
    X = f32(np.c_[used, 100 - used, rng(1).normal(size=300)])
    expected = np.linalg.eigvalsh(np.cov(X.T, dtype=float, bias=True))[::-1]
    close(jc.pca.fit(placed(X)).variances, expected, atol=1e-9)
    alerts = jc.anomaly.fit(placed(X)).predict(placed(f32([[40, 60, 0], [40, 70, 0]])))
    assert alerts.tolist() == [False, True]


def test_a_nan_on_the_device_is_named(gpu):
    X = jax.numpy.ones((300, 3)).at[7, 2].set(np.nan)
    calls = [
        lambda: jc.pca.fit(X),
        lambda: jc.pca.fit(X, devices=jax.devices()),
        lambda: jc.parallel.map_reduce(lambda row: row, X),
        lambda: jc.online.pca.update(jc.online.pca.init(3), X),
    ]
    for call in calls:
        with pytest.raises(jc.InputError, match="NaN .* row 7, column 2"):
            call()


def test_each_platform_has_its_own_program_in_every_cache():
    X = rng().normal(size=(80_000, 2)).astype(f32)
    scaler = jax.jit(jc.features.standardize)

    def programs(platform):
        with jc.tuned_for(platform), compilations() as seen:
            jc.features.standardize(X)
            return len(seen) > 0, "blocks/while" in scaler.lower(X).as_text(debug_info=True)

    found = [programs(platform) for platform in ("cpu", "gpu", "cpu", "gpu")]
    assert found == [(True, True), (True, False), (False, True), (False, False)]


def test_the_platform_is_that_of_the_devices_in_use(monkeypatch):
    cpu, seen = jax.devices()[1], []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def platform_of(X, context=contextlib.nullcontext(), **options):  # noqa: B008
        with context:
            jc.parallel.map_reduce(lambda x: seen.append(hardware.platform()) or x, X, **options)
        return seen[-1]

    X = np.ones(8, f32)
    assert platform_of(X) == "gpu"
    assert platform_of(X, devices=[cpu]) == "cpu"
    assert platform_of(jax.device_put(X, cpu)) == "cpu"
    assert platform_of(X, jax.default_device(cpu)) == "cpu"
    assert platform_of(X, jc.tuned_for("tpu"), devices=[cpu]) == "tpu"


def test_an_unknown_platform_is_refused():
    with pytest.raises(jc.InputError, match="'cpu', 'gpu' or 'tpu', not 'cuda'"):
        jc.tuned_for("cuda")


@pytest.mark.parametrize("name", ["least squares", "network", "K-means", "ICA"])
def test_a_tpu_is_never_asked_for_the_bits_of_a_float64(name):
    with jc.tuned_for("tpu"), jax.enable_x64(True):
        traced = jax.jit(MODELS[name].fit).trace(*MODELS[name].data(100))
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "f64" in text
    assert re.findall(r"bitcast_convert.*f64.*", text) == []


def test_streamed_float64_rows_reach_a_tpu_with_their_digits():
    X = rng().normal(size=(100, 3))
    with jc.tuned_for("tpu"), jax.enable_x64(True):
        close(jc.linear.fit(lambda: [(X, X @ [1, 2, 3])]).weights, [1, 2, 3], 1e-12)
