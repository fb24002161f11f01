"""The units that columns are measured in."""

import jax
import numpy as np
import pytest

from jaxclassic._linalg.moments import power_of_two_below


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_unit_is_the_power_of_two_at_or_below_without_a_64_bit_bitcast(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp + 1, limits.maxexp - 3))
    x = np.concatenate([powers, np.nextafter(powers, dtype(0)), dtype(1.5) * powers])
    with jax.enable_x64(dtype == np.float64):
        unit = jax.jit(power_of_two_below)
        np.testing.assert_array_equal(unit(x), np.ldexp(dtype(0.5), np.frexp(x)[1]))
        assert dtype == np.float32 or "bitcast" not in unit.lower(x).as_text()
