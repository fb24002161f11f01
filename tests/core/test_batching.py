"""A batch of fits under `vmap` is judged as a whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclassic as jc
from jaxclassic._backend import hardware
from jaxclassic._base.pytree import repair
from jaxclassic._data.rows import Rows
from jaxclassic._exec import batching
from tests.helpers import close, f32, planned_bytes, rng

MEMORY = 2**26


@pytest.fixture
def small_device(monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda: MEMORY)


def ridge(X, y, weight, l2):
    return jc.linear.fit(X, y, l2=l2, sample_weight=weight).weights


def ridge_in_float64(X, y, weight, l2):
    A = np.c_[X, np.ones(len(X))].astype(float)
    penalty = np.diag([l2] * X.shape[1] + [0])
    return np.linalg.solve(A.T * weight @ A + penalty, A.T * weight @ y)[:-1]


def test_nested_batches_that_would_not_fit_run_in_groups(small_device):
    X, y = rng().normal(size=(1021, 60)).astype(f32), rng(1).normal(size=1021).astype(f32)
    weights = rng(2).integers(1, 4, (24, 10, 1021)).astype(f32)
    fits = jax.vmap(jax.vmap(lambda weight: ridge(X, y, weight, 3.0)))
    program = jax.jit(fits).lower(weights).compile()
    assert weights.size * X[0].nbytes > MEMORY * 0.8  # one weighted copy of the rows for each fit
    assert program.memory_analysis().temp_size_in_bytes < MEMORY / 3
    found = program(weights)
    for i, j in [(0, 0), (13, 4), (23, 9)]:
        close(found[i, j], ridge_in_float64(X, y, weights[i, j], 3.0), atol=1e-6)


def test_a_batch_that_runs_in_groups_is_differentiable(small_device):
    X, y = rng().normal(size=(1019, 60)).astype(f32), rng(1).normal(size=1019).astype(f32)
    weights = rng(2).integers(1, 4, (48, 1019)).astype(f32)

    def total(l2):
        return jax.vmap(lambda weight: ridge(X, y, weight, l2))(weights).sum()

    ends = [sum(ridge_in_float64(X, y, w, l2).sum() for w in weights) for l2 in (99.9, 100.1)]
    close(jax.grad(total)(100.0), (ends[1] - ends[0]) / 0.2, 1e-3)


def test_a_cpu_runs_a_large_batch_of_small_programs_in_its_cache():
    X = rng().normal(size=(1500, 64, 16)).astype(f32)
    rows = Rows(X[0], np.ones(64), 0, 0, traced=True)

    def energy(X):
        return batching.within_memory(rows, lambda: jnp.tanh(X @ X.T) @ X[:, 0])

    program = jax.jit(jax.vmap(energy)).lower(X).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1500 * 64 * 64 * 4 / 5
    close(program(X), (np.tanh(X @ X.mT) @ X[..., :1])[..., 0], atol=1e-4)


def test_none_of_a_repair_is_done_outside_its_loop():
    @jax.jit
    def mended(needed, A, B):
        return repair(needed, lambda value: jnp.tanh(A @ B) + value, A)

    never = jax.jit(lambda A, B: mended(jnp.float32(1) == 0, A, B))
    program = never.lower(*jnp.ones((2, 64, 64))).compile().as_text()
    assert "dot_general" not in program.partition("\nENTRY")[2]


def test_a_batch_of_predictions_runs_in_groups(small_device):
    vectors = rng().normal(size=(1000, 8)).astype(f32)

    def scores(sigma, X):
        kernel = jc.kernels.Gaussian(sigma)
        machine = jc.svm.from_params(np.ones(1000), vectors=vectors, kernel=kernel)
        return machine.decision_function(X)

    assert planned_bytes(jax.vmap(scores, (0, None)), (50,), (1000, 8)) < MEMORY / 3


def test_a_batch_whose_results_cannot_fit_is_refused_with_its_size():
    X = rng().normal(size=(50, 4000)).astype(f32)
    fits = jax.vmap(lambda weight: jc.kmeans.fit(X, 10, sample_weight=weight, restarts=1))
    with jc.tuned_for("gpu"), pytest.raises(jc.SizeError, match=r"1,000,000 results .* 80.0 GB"):
        jax.eval_shape(fits, jax.ShapeDtypeStruct((1_000_000, 50), f32))


def test_a_large_fit_may_close_over_the_batch():
    x = np.linspace(0, 1, 20_000, dtype=f32)

    def fit(slope):
        return jc.optimize.minimize(lambda w, x: (w * x - slope * x) ** 2, 0.0, x).params

    close(jax.vmap(fit)(jnp.array([2.0, -3.0])), [2, -3])


def test_what_the_batch_shares_stays_shared():
    def shared_and_own(x):
        return batching._with_rule(lambda: (jnp.arange(3.0), 2 * x), MEMORY)

    shared, own = jax.vmap(shared_and_own, out_axes=(None, 0))(jnp.arange(4.0))
    assert (shared.tolist(), own.tolist()) == ([0, 1, 2], [0, 2, 4, 6])
