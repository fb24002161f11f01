"""Settings for the tests and the docstrings' examples."""

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share compiled programs go to the same worker."""
    for item in items:
        subject = getattr(item, "callspec", None) and item.callspec.params.get("subject")
        doctest = isinstance(item, pytest.DoctestItem)
        group = subject.name if subject else "examples" if doctest else item.path.stem
        group = item.callspec.id if item.path.stem == "test_notebooks" else group
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
