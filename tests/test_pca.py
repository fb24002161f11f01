import jax
import numpy as np
import pytest
import scipy.io.wavfile
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxclassic as jc
from jaxclassic._base.status import RUNNING
from jaxclassic._data.boundary import read_rows
from jaxclassic.ica.fastica import FastIca
from jaxclassic.pca import training
from tests.helpers import close, course, f32, outside, rng


def reference(X, k):
    _, values, vectors = np.linalg.svd(X - X.mean(0), full_matrices=False)
    return values[:k] ** 2 / len(X), vectors[:k]


def assert_matches_the_svd(model, X, k):
    variances, vectors = reference(X, k)
    close(model.variances, variances, 1e-3)
    close(np.abs((np.asarray(model.components, float) * vectors).sum(1)), 1, 1e-4)
    close(model.transform(X).var(0, dtype=float), variances, 1e-3)


def test_course_ex7():
    X = course("ex7data1.mat")["X"]
    scaled = jc.features.standardize(X, ddof=1).transform(X)
    close(jc.pca.fit(scaled).variances, [1.7008197688, 0.2591802312], 1e-5)
    model = jc.pca.fit(scaled, 1)
    close([*model.components[0], *model.variance_ratio], [0.70710678, 0.70710678, 0.86776519], 1e-5)
    close(model.transform(scaled)[0], -1.4812739091, 1e-5)
    close(model.inverse_transform(model.transform(scaled))[0], -1.0474188259, 1e-5)
    close(jc.pca.fit(X, 1, standardize=True).transform(X)[0], -1.4963126085, 1e-5)
    iris = jc.pca.fit(np.loadtxt(outside("course", "iris.csv"), delimiter=",", usecols=range(4)), 2)
    close([*iris.variances, *iris.variance_ratio], [4.19668, 0.24063, 0.92462, 0.05302])


@given(st.integers(0, 99), st.integers(-12, 12))
def test_small_components_stay_accurate_when_scales_differ_a_million_fold(seed, power):
    r = rng(seed)
    X = r.normal(size=(500, 30)) @ (np.eye(30) + 0.1 * r.normal(size=(30, 30)))
    X *= r.permutation(np.geomspace(1, 1e6, 30)) * 10.0**power
    assert_matches_the_svd(jc.pca.fit(X), X, 30)


def test_a_nearly_collinear_direction_is_measured_and_an_exact_one_is_dropped():
    z, e = rng().normal(size=(2, 500))
    X = np.c_[z, z + 3e-4 * e, np.full(500, 19.99)]
    close(jc.pca.fit(X, whiten=True).transform(X).std(0), [1, 1, 0], 1e-3)
    for offset in (0, 1000):
        X = (np.c_[z, e, z + e] + offset).astype(f32)
        model = jc.pca.fit(X, whiten=True)
        assert model.variances[2] == 0
        assert not model.transform(X + f32([0.001, 0, 0]))[:, 2].any()


@pytest.mark.parametrize("iterative", [False, True])
def test_a_flat_spectrum(iterative, monkeypatch):
    monkeypatch.setattr(training, "_MAX_EXACT_SIDE", 100 if iterative else 2048)
    X = rng().normal(size=(600 + iterative, 600 + iterative)) / np.arange(1, 601 + iterative) ** 0.1
    model = jc.pca.fit(X, 5)
    assert (model.info.n_iter > 0) == iterative
    assert_matches_the_svd(model, X, 5)
    close([model.total_variance, model.info.objective], [X.var(0).sum(), jc.pca.loss(model, X)])


@pytest.mark.interface
def test_wide_rows_and_their_derivative():
    X = rng().normal(size=(20, 3000)) * np.r_[1e3, np.ones(2999)]
    assert_matches_the_svd(jc.pca.fit(X, 10), X, 10)
    assert len(jc.pca.fit(X, variance=1.0).components) == 19
    both = jax.jit(jax.value_and_grad(lambda X: jc.pca.fit(X, 2).components[1, 5]))
    assert jc.optimize.check_gradients(
        lambda X: both(X)[0], X[:, 1:400], lambda X: both(X)[1], max_directions=3
    )


def test_signs_repeat_on_a_tie():
    X = rng().normal(size=(200, 2)) @ [[1, 1], [0, 1]]
    for seed in range(40):
        model = jc.pca.fit(rng(seed).permutation(X).astype(f32), standardize=True)
        assert np.sign(model.components).tolist() == [[1, 1], [1, -1]]


@pytest.mark.parametrize("standardize", [True, "range"])
@pytest.mark.interface
def test_a_share_of_the_variance_and_reconstruction_in_the_original_units(standardize):
    X = jc.datasets.load_iris()[0] * [1e4, 1, 1e-4, 1]
    scaled = X / (X.std(0) if standardize is True else np.ptp(X, 0))
    variances, vectors = reference(scaled, 4)
    model = jc.pca.fit(X, variance=0.99, standardize=standardize, whiten=True)
    k = np.searchsorted(variances.cumsum() / variances.sum(), 0.99) + 1
    expected = (scaled - scaled.mean(0)) @ vectors[:k].T @ vectors[:k] * (X / scaled) + X.mean(0)
    close(model.inverse_transform(model.transform(X)), expected, 1e-4)
    close([model.projection_error(X).mean(), model.info.objective], variances[k:].sum(), 1e-3)
    with pytest.raises(jc.TracingError, match="k="):
        jax.jit(lambda X: jc.pca.fit(X, variance=0.9))(X)


def test_constant_columns_leave_the_gradient_finite():
    X = np.c_[rng().normal(size=(50, 2)), np.ones((50, 2))]
    slope = jax.jit(jax.grad(lambda X: jc.pca.fit(X, standardize=True).components[0, 0]))(X)
    assert np.isfinite(slope).all()


def party(m=5000):
    r = rng()
    sources = np.c_[r.laplace(size=m), r.uniform(size=m), np.sin(np.arange(m) / 9)]
    return sources, sources / sources.std(0) @ r.normal(size=(3, 3))


def matches(sources, found):
    return np.abs(np.corrcoef(sources.T, found.T)[: sources.shape[1], sources.shape[1] :]).max(1)


@pytest.mark.parametrize("contrast", ["smooth_abs", "logcosh"])
def test_ica_finds_peaked_and_flat_sources_in_any_units_and_in_one_order(contrast):
    sources, X = party()
    X = X * [1e5, 1, 1e-3] + [0, 1e6, 0]
    model = jc.ica.fit(X, contrast=contrast, restarts=2)
    assert matches(sources, model.transform(X)).min() > 0.999
    close(
        jc.ica.fit(X, contrast=contrast, restarts=2, key=1).transform(X),
        model.transform(X),
        0,
        1e-2,
    )
    close(model.inverse_transform(model.transform(X))[:, 0], X[:, 0], 0, 1)
    close(jc.ica.loss(model, X), model.info.objective, 1e-3)


@pytest.mark.interface
@pytest.mark.parametrize("kind", ["on and off", "counts", "slightly skewed"])
def test_ica_finds_skewed_sources_whose_contrast_is_a_gaussians(kind):
    r, shape = rng(3), (4000, 6)
    sources = {
        "on and off": (r.random(shape) < 0.22) + r.normal(0, 0.02, shape),
        "counts": r.poisson(1, shape),
        "slightly skewed": r.beta(2, 5, shape),
    }[kind]
    X = sources @ r.normal(size=(6, 6))
    model = jc.ica.fit(X)
    assert matches(sources, model.transform(X)).min() > 0.99
    close(jc.ica.loss(model, X), model.info.objective, 1e-3)


@pytest.mark.interface
@pytest.mark.parametrize("kind", ["one cell", "a row", "dropouts", "several codes"])
def test_ica_leaves_out_rows_with_a_code(kind):
    r, shape = rng(3), (4000, 6)
    sources = r.laplace(size=shape)
    clean = sources @ r.normal(size=(6, 6))
    X = clean.copy()
    if kind == "several codes":
        X[5, 0], X[60, 0], X[700, 0], X[80, 3] = -9999, 9999, 99999999, 1e37
    else:
        X[{"one cell": (7, 2), "a row": 7, "dropouts": r.random(shape) < 0.02}[kind]] = -9999
    for model in (jc.ica.fit(X), jax.jit(jc.ica.fit)(X)):
        assert matches(sources, model.transform(clean)).min() > 0.99


@pytest.mark.interface
@pytest.mark.parametrize("kind", ["spikes", "on and off"])
def test_ica_takes_no_real_source_for_a_code(kind):
    r, shape = rng(4), (4000, 2)
    spikes = (r.random(shape) < 0.002) * r.normal(0, 500, shape) + r.normal(size=shape)
    sources = spikes if kind == "spikes" else 1.0 * (r.random(shape) < [0.9, 0.1])
    X = sources @ [[1, 1.1], [1.1, 1]]
    model = jc.ica.fit(X)
    assert matches(sources, model.transform(X)).min() > 0.99
    close(model.mean, X.mean(0), 1e-5, 1e-5)


def test_ica_says_when_there_are_fewer_sources_than_asked_for():
    sources, X = party()
    five = X @ rng(1).normal(size=(3, 5))
    with pytest.raises(jc.InputError, match="only 3 sources"):
        jc.ica.fit(five)
    assert matches(sources, jc.ica.fit(five, 3).transform(five)).min() > 0.999
    with pytest.warns(jc.DataWarning, match="Only 3 of the sources"):
        jc.ica.fit(five + rng(2).normal(0, 0.01, five.shape))


def test_the_courses_cocktail_party():
    def track(name):
        return scipy.io.wavfile.read(outside("audio", f"{name}.wav"))[1]

    X = np.column_stack([track(f"mixed_{i}") for i in range(5)])
    assert matches(track("correct_split_0")[:, None], jc.ica.fit(X).transform(X)) >= 0.999


def test_ica_does_not_rest_where_two_sources_are_mixed_equally():
    half = rng().laplace(size=(2000, 2))
    sources = np.concatenate([half, half[:, ::-1]])  # so that the saddle is exactly halfway
    rows = read_rows(sources / sources.std(0), shift=False).rows
    solver = FastIca(None, np.zeros(2), np.eye(2), np.eye(2), 2, 1e-4, "smooth_abs")
    state, step = solver.init(rows, np.array([[1.0, 1.0], [1.0, -1.0]])), jax.jit(FastIca.step)
    while state.status == RUNNING:
        state = step(solver, rows, state)
    assert state.status == jc.Status.CONVERGED
    close(np.abs(state.rotation).max(1), 1, 1e-3)


@pytest.mark.parametrize(("d", "sparse"), [(6000, True), (704, False)])
@pytest.mark.parametrize("n_equal", [1, 6, 8])
def test_every_one_of_many_equal_variances_is_found_by_iterating(n_equal, d, sparse):
    lengths = np.r_[np.ones(n_equal), 0.98 * 0.97 ** np.arange(d - n_equal) + 0.01]
    half = scipy.sparse.diags_array(lengths)
    X = scipy.sparse.vstack([half, -half], format="csr", dtype=np.float32)
    model = jc.pca.fit(X if sparse else X.toarray(), 7)
    close(model.variances, lengths[:7] ** 2 / d, 1e-4)
    close(model.info.objective, np.square(lengths[7:]).sum() / d, 1e-3)


@pytest.mark.parametrize("kind", ["plain", "a huge column", "low rank"])
def test_a_few_of_many_components_are_those_of_float64(kind):
    X = rng().normal(size=(1400, 704)) * np.arange(1, 705)[None] ** -0.5
    X[:, 3] *= 1e4 if kind == "a huge column" else 1
    X[:, 7:] *= 1e-3 if kind == "low rank" else 1
    variances, vectors = np.linalg.eigh(np.cov(X.T, bias=True))
    model = jc.pca.fit(X, 7)
    close(model.variances, variances[:-8:-1], 1e-4)
    close(np.abs(np.asarray(model.components) @ vectors[:, :-8:-1]), np.eye(7), 0, 1e-4)
    close(model.info.objective, variances[:-7].sum(), 1e-3)
