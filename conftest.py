"""Settings for the tests and the docstrings' examples."""

import gc
import os

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings

os.environ["JAXCLASSIC_CACHE"] = "off"  # the user's own cache is neither read nor written
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


# These compile thousands of tiny programs and hardly run them. The rest are compiled as users' are.
_INTERFACE = {
    "test_beyond_memory", "test_boundary", "test_checkpoints", "test_diagnose", "test_features",
    "test_metrics", "test_notebooks", "test_package", "test_plot", "test_processes", "test_sklearn",
    "test_storage", "test_transforms", "test_mlp", "test_online", "test_optimize",
    "test_stochastic", "test_batching", "test_accelerators", "test_placement", "test_benchmarks",
    "test_bootstrap", "test_metric_inputs", "test_scoring", "test_splits", "test_program_cache",
    "test_modes", "test_runner",
}  # fmt: skip


def pytest_configure(config):
    """`-m interface` runs without XLA's optimisations, which compiles three times as fast."""
    if config.option.markexpr == "interface":
        flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
        flags += ["--xla_cpu_parallel_codegen_split_count=1"]
        flags += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
        os.environ["XLA_FLAGS"] = " ".join(flags)
        jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share compiled programs go to the same worker."""
    for item in items:
        subject = getattr(item, "callspec", None) and item.callspec.params.get("subject")
        doctest = isinstance(item, pytest.DoctestItem)
        group = subject.name if subject else "examples" if doctest else item.path.stem
        group = item.callspec.id if item.path.stem == "test_notebooks" else group
        item.add_marker(pytest.mark.xdist_group(group))
        if doctest or (item.path.stem in _INTERFACE and not item.get_closest_marker("numerical")):
            item.add_marker(pytest.mark.interface)


def pytest_collection_finish():
    """Tracing makes millions of small objects, and each collection would walk every module too."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
