import jax
import pytest


@pytest.fixture(autouse=True)
def _compile_quickly():
    """These tests compile hundreds of tiny programs. The others run them as users do."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
