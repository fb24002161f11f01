"""The eager runner: interrupts, slices, and steps that compile only when they are needed."""

import _thread
import functools
import signal
import threading

import jax
import numpy as np
import pytest

import jaxclassic as jc
from jaxclassic._exec import runner
from jaxclassic._exec.launcher import Launcher
from tests.helpers import compilations, rng

X = rng().normal(size=(3000, 7))
Y = (X[:, 0] + rng(1).logistic(size=3000) > 0).astype(int)


@pytest.fixture
def programs(monkeypatch):
    """The names of the steps of each program that is run."""
    seen, call = [], Launcher.__call__

    def noted(self, core, *args, **options):
        seen.append([step.__name__ for step in core.steps])
        return call(self, core, *args, **options)

    monkeypatch.setattr(Launcher, "__call__", noted)
    return seen


def test_ctrl_c_stops_a_fit_between_two_slices(programs, request):
    # A shell starts a background job with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt_once_it_iterates():
        while programs.count(["next_slice"]) < 3 and not ended.wait(0.01):
            pass
        _thread.interrupt_main()

    ended = threading.Event()
    threading.Thread(target=interrupt_once_it_iterates).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            jc.mlp.fit_classifier(X, Y, epochs=100_000)
    finally:
        ended.set()
    assert programs[-1] == ["next_slice"]


@pytest.mark.parametrize(
    "fit",
    [
        functools.partial(jc.kmeans.fit, X, 5, restarts=3),
        functools.partial(jc.logistic.fit, X, Y, solver="lbfgs"),
    ],
    ids=["restarts in turn", "L-BFGS"],
)
def test_slices_a_bar_and_a_checkpoint_compile_nothing_and_change_nothing(
    fit, tmp_path, monkeypatch
):
    expected = fit()
    monkeypatch.setattr(runner, "_SLICE_SECONDS", 0)
    with compilations() as seen:
        watched = fit(progress=True, checkpoint=tmp_path / "checkpoint")
    assert seen == []
    jax.tree.map(np.testing.assert_array_equal, watched, expected)


def test_a_rare_step_runs_only_if_the_data_need_it_and_nothing_runs_twice(programs):
    jc.logistic.fit(X, Y)
    usual = [steps for steps in programs if steps != ["next_slice"]]
    programs.clear()
    jc.logistic.fit(np.c_[X[:, :6], X[:, 0]], Y, l2=0)
    assert [steps for steps in programs if steps not in [*usual, ["next_slice"]]] == [
        ["whiten"],
        ["_find_separation"],
    ]
    assert all(programs.count(steps) == 1 for steps in usual)


def test_the_loop_leaves_a_users_arrays_alone():
    start, centers = jax.numpy.zeros(7), jax.numpy.asarray(X[:4], "float32")
    jc.optimize.minimize(lambda p, x: ((p - x) ** 2).sum(), start, X)
    jc.kmeans.fit(X, 4, init=centers)
    assert not start.is_deleted() and not centers.is_deleted()


def test_a_folds_model_has_every_class_even_if_its_rows_lack_one():
    y = np.where(np.arange(60) == 0, 0, 1 + Y[:60])
    found = jc.diagnose.cross_validate(
        functools.partial(jc.logistic.fit, class_weight=[1, 1, 1]),
        X[:60],
        y,
        predict=lambda model, X: model.predict_proba(X)[:, 0],
        metric=lambda y, p: float(np.mean(p)),
        folds=np.arange(60) % 2,
    )
    assert 0 <= found.validation.max() < 0.1  # the chance of class 0, and never that of class 1


def test_a_fit_that_compiles_at_every_call_is_validated_under_vmap():
    calls = []

    def fit(X, y, sample_weight, l2):
        calls.append(l2)
        cost = lambda p, y: (p - y) ** 2 + l2 * p**2  # noqa: E731
        mean = jc.optimize.minimize(cost, 0.0, y, sample_weight=sample_weight, solver="newton")
        return jc.linear.from_params(jax.numpy.zeros(7), mean.params)

    jc.diagnose.validation_curve(fit, X[:64], X[:64, 0], "l2", np.linspace(0.1, 1, 6), folds=2)
    assert len(calls) == 4


def test_a_bound_method_compiles_once():
    class Job:
        def term(self, x):
            return x

    job = Job()
    jc.parallel.map_reduce(job.term, X)
    with compilations() as seen:
        jc.parallel.map_reduce(job.term, X)
    assert seen == []
