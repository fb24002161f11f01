"""What several test files use."""

import contextlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io

f32 = np.float32


def rng(seed=0):
    return np.random.default_rng(seed)


def outside(*parts):
    """A public data file that the project may not ship."""
    if "JAXCLASSIC_DATA" not in os.environ:
        pytest.skip("JAXCLASSIC_DATA is not set, so the published answers are not checked")
    return Path(os.environ["JAXCLASSIC_DATA"], *parts)


def course(name):
    """A .mat file's arrays, or a .txt file's (X, y)."""
    path = outside("course", name)
    if path.suffix == ".mat":
        return scipy.io.loadmat(path)
    table = np.loadtxt(path, delimiter=",")
    return table[:, :-1], table[:, -1]


def close(actual, expected, rtol=1e-4, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False)


def element(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def same_partition(a, b):
    pairs = set(zip(np.asarray(a).tolist(), np.asarray(b).tolist(), strict=True))
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program compiled."""
    seen = []

    def note(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def compiled_for(f, *shapes):
    return jax.jit(f).lower(*(jax.ShapeDtypeStruct(shape, f32) for shape in shapes)).compile()


def planned_bytes(f, *shapes):
    """The temporaries that the compiler plans for `f` on float32 arrays of these shapes."""
    return compiled_for(f, *shapes).memory_analysis().temp_size_in_bytes


def assert_lowers_at_full_precision(f, *args):
    """For CUDA and TPU: no host callback, and no product left to the default precision."""
    traced = jax.jit(f).trace(*args)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        kinds = ("stablehlo.dot_general", "stablehlo.convolution")
        products = [line for line in text.splitlines() if any(kind in line for kind in kinds)]
        assert products
        assert [line for line in products if line.count("HIGHEST") < 2] == []
        assert "callback" not in text
