"""The harness of the benchmarks: its reports, its workers, and its reading of a GPU's programs."""

import os
import time

import jax
import jax.numpy as jnp
import pytest

from benchmarks import h100, hlo
from benchmarks.measure import measure
from benchmarks.report import card_markdown, markdown
from benchmarks.worker import Worker


@pytest.mark.filterwarnings("ignore")
def test_a_report_has_its_ratios_its_missing_data_and_its_blas_kernel(monkeypatch):
    monkeypatch.delenv("JAXCLASSIC_DATA", raising=False)
    entries = dict(measure("kmeans-pixels", "trial", ["jaxclassic", "scikit-learn"], 0))
    entries["digits"] = next(measure("network-digits", "trial", ["jaxclassic"], 0))[1]
    ours, peer = entries["jaxclassic"], entries["scikit-learn"]
    assert ours["quality"] == pytest.approx(peer["quality"], 0.05)
    machine = {"platform": "cpu", "device": "cpu", "cores": 2, "jax": "0", "blas": "Zen"}
    results = {
        "hardware": {**machine, "flops": 1e11, "bandwidth": 1e10},
        "size": "trial",
        "checks": {"PCA": {"difference": 1e-6}, "ICA": {"difference": 1, "failed": "it differs"}},
        "cases": {"": {"title": "K-means", "quality": "J", "target": 2, "entries": entries}},
    }
    for text in (markdown(results), card_markdown(results)):
        assert f"{peer['warm'] / ours['warm']:.3g}×" in text
        assert "digits skipped (set JAXCLASSIC_DATA" in text and "kernel is Zen" in text
    assert "1 of 2 models give the CPU's answers" in text and "ICA failed (it differs)" in text


def job(ending):
    yield "first", 1
    {"raise": lambda: 1 / 0, "die": lambda: os._exit(1), "hang": lambda: time.sleep(600)}[ending]()


def test_a_worker_keeps_the_rows_before_an_error_a_crash_or_a_time_out(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())  # noqa: PTH109
    with Worker() as worker:
        found = [dict(worker.results(job, (ending,), 300)) for ending in ("die", "raise")]
        found += [dict(worker.results(job, ("hang",), seconds)) for seconds in (3, 0)]
    assert found == [
        {"first": 1, None: {"failed": "its process died"}},
        {"first": 1, None: {"failed": "ZeroDivisionError: division by zero"}},
        {"first": 1, None: {"skipped": "it took over 3 s"}},
        {None: {"skipped": "no time was left"}},
    ]


PROGRAM = """
%test (a: f32[]) -> pred[] {
  ROOT %less = pred[] fusion(%a), kind=kLoop, calls=%fused
}
%rare (a: f32[]) -> f32[] {
  ROOT %copy = f32[] copy(%a)
}
%block (a: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %product = (f32[], s8[4]{0}) custom-call(%a), custom_call_target="__cublas$gemm"
  %sum = f32[] fusion(%product), kind=kInput, calls=%fused
  %c = f32[] conditional(%p, %a, %a), true_computation=%rare, false_computation=%rare
  ROOT %w = f32[] while(%sum), condition=%test, body=%rare, metadata={op_name="f/blocks/while/body/while"}
}
%step (a: f32[]) -> f32[] {
  ROOT %w = f32[] while(%a), condition=%test, body=%block, metadata={op_name="f/vmap(blocks)/while"}, backend_config={"known_trip_count":{"n":"16"}}
}
ENTRY %main (a: f32[]) -> f32[] {
  ROOT %w = f32[] while(%a), condition=%test, body=%step, metadata={op_name="f/iterations/while"}
}
"""  # noqa: E501


def test_a_wait_inside_a_fixed_loop_counts_once_for_each_step():
    assert hlo.figures(hlo.read(PROGRAM)) == {
        "waiting_loops": 3,
        "waits_at_each": ["iterations"],
        "waits_per_iteration": 1 + 16 * 2,
        "most_repeats": 16 * 2,
        "inner_loop": "blocks",
        "kernels": 2,
    }


def test_a_program_past_its_budget_is_a_fault():
    budget = dict.fromkeys(h100.BUDGETED, 10)
    found = {**budget, "faults": [], "total_bytes": 1e9}
    assert h100.faults(found, budget) == []
    assert h100.faults({**found, "kernels": 11}, budget) == ["kernels is 11, and the budget is 10"]
    assert h100.faults({**found, "total_bytes": 9e10}, budget) == ["it does not fit on the card"]
    assert h100.faults(found, None) == ["it has no budget"]


def test_what_a_tpu_cannot_run_is_a_fault():
    def faults(f):
        return " ".join(h100.tpu_faults(f, (jnp.ones((2, 2), jnp.float32),)))

    assert faults(lambda x: jnp.matmul(x, x, precision="highest")) == ""
    assert "reduced precision" in faults(lambda x: x @ x)
    with jax.enable_x64(True):
        assert "float64" in faults(lambda x: x.astype(float) + 1)
