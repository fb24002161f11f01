import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclassic as jc
from tests.helpers import assert_lowers_at_full_precision, close, compilations, rng

X = rng().normal(size=(403, 3))
Y = X @ [1.0, -2.0, 0.5] + 4 + rng(1).normal(size=403)
START = {"w": np.zeros(3), "b": 0.0}
BEST = np.linalg.lstsq(np.c_[X, np.ones(403)], Y)[0]


def squared(params, x, y):
    return (x @ params["w"] + params["b"] - y) ** 2 / 2


def flat(params):
    return np.append(params["w"], params["b"])


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(("solver", "rate"), [("lbfgs", None), ("newton", None), ("gd", 0.5)])
def test_each_solver_finds_least_squares(solver, rate, spread):
    devices = jax.devices() if spread else None
    found = jc.optimize.minimize(
        squared, START, (X, Y), solver=solver, learning_rate=rate, devices=devices
    )
    close(flat(found.params), BEST)
    close(found.info.history[0], np.mean(Y**2) / 2)
    assert (np.diff(found.info.history) < 1e-6).all()


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_rosenbrocks_valley_needs_no_data(solver):
    def valley(p):
        return 100 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2

    close(jc.optimize.minimize(valley, np.array([-1.2, 1]), solver=solver).params, [1, 1], 1e-3)


def test_a_rate_that_diverges_is_named():
    with pytest.raises(jc.DivergenceError, match="learning_rate=3"):
        jc.optimize.minimize(squared, START, (X, Y), solver="gd", learning_rate=3)


def test_a_loss_that_is_not_finite_or_not_a_number_is_an_error():
    with pytest.raises(jc.NumericalError, match="not finite"):
        jc.optimize.minimize(jnp.log, -1.0)
    with pytest.raises(jc.InputError, match="one number"):
        jc.optimize.minimize(lambda p, x: p * x, 1.0, X)


def test_a_changed_closure_is_seen_and_an_unchanged_one_is_not_compiled_again():
    target = np.arange(40.0)

    def distance(p):
        return jnp.square(p - target).sum()

    jc.optimize.minimize(distance, np.zeros(40))
    with compilations() as seen:
        jc.optimize.minimize(distance, np.ones(40))
    assert seen == []
    target = target[::-1].copy()
    close(jc.optimize.minimize(distance, np.zeros(40)).params, target, 0, 1e-4)


def test_the_optimum_is_differentiable_in_what_the_penalty_closes_over():
    def mean_shrunk_by(l2):
        return jc.optimize.minimize(
            lambda p, y: (p - y) ** 2, 0.0, Y, penalty=lambda p: l2 * p**2
        ).params

    close(jax.grad(mean_shrunk_by)(1.0), -Y.mean() / 4)


def test_a_users_products_run_at_full_precision():
    assert_lowers_at_full_precision(lambda X: jc.optimize.minimize(squared, START, (X, Y)), X)


@pytest.mark.parametrize("m", [400, 403, 3])
def test_map_reduce_over_four_devices_is_the_single_device_gradient(m):
    def gradient(x, y):
        return jax.grad(squared)(START, x, y)

    total = jc.parallel.map_reduce(gradient, X[:m], Y[:m], devices=jax.devices())
    close(flat(total), -np.c_[X[:m], np.ones(m)].T @ Y[:m], 1e-5)
    close(flat(total), flat(jc.parallel.map_reduce(gradient, X[:m], Y[:m])), 1e-5)


def test_map_reduce_never_counts_padding_and_never_sticks_or_wraps():
    assert jc.parallel.map_reduce(lambda x: 1 / x, np.ones(5), devices=jax.devices()) == 5
    assert jc.parallel.map_reduce(lambda x: x, np.ones(2**24 + 2**20, np.uint8)) == 17_825_792
    with pytest.raises(jc.InputError, match="beyond the range of int32"):
        jc.parallel.map_reduce(lambda x: x, np.array([1_700_000_000_000]))


def test_map_reduce_inside_a_users_pmap():
    total = jax.pmap(lambda y: jc.parallel.map_reduce(jnp.square, y, axis_name="i"), "i")
    close(total(Y[:400].reshape(4, 100)), np.full(4, np.square(Y[:400]).sum()))


def cubic(params):
    return (params["small"] ** 3).sum() + jnp.sin(params["large"]).sum()


POINT = {"small": np.array([1.0, -2.0]), "large": rng().normal(size=(20, 20))}


def test_a_right_gradient_passes():
    assert jc.optimize.check_gradients(cubic, POINT).error < 1e-6


def test_one_wrong_entry_among_many_is_caught_and_its_leaf_named():
    def wrong(params):
        right = jax.grad(cubic)(params)
        return {**right, "large": right["large"].at[3, 4].multiply(1.1)}

    with pytest.raises(jc.GradientError, match=r"params\['large'\]"):
        jc.optimize.check_gradients(cubic, POINT, wrong)


@pytest.mark.parametrize("wrong", [lambda p: p, lambda p: jax.tree.map(lambda x: x * np.nan, p)])
def test_a_gradient_that_returns_the_parameters_or_nan_is_caught(wrong):
    assert not jc.optimize.check_gradients(cubic, POINT, wrong, raise_on_failure=False)


def test_a_wrong_custom_vjp_is_caught():
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, slope: (-jnp.cos(x) * slope,))
    with pytest.raises(jc.GradientError, match=r"params\[1\]"):
        jc.optimize.check_gradients(lambda p: p[0] ** 2 + sine(p[1]), (1.0, 0.5))


def test_a_lambda_that_is_made_anew_compiles_only_if_it_computes_something_else():
    def fit(centre=None):
        if centre is None:
            return jc.optimize.minimize(lambda p: (p - 1.0) ** 2, 0.0).params
        return jc.optimize.minimize(lambda p: (p - centre) ** 2, 0.0).params

    fit()
    with compilations() as seen:
        close(fit(), 1)
    assert seen == []
    close([fit(2.0), fit(3.0)], [2, 3])


def test_a_minimum_is_differentiable_inside_shard_map():
    def slope(y, **options):
        fit = functools.partial(jc.optimize.minimize, lambda p, y: (p - y) ** 2, 0.0, **options)
        return jax.grad(lambda y: fit(y).params)(y)

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
    spread = jax.shard_map(
        functools.partial(slope, axis_name="rows"),
        mesh=mesh,
        in_specs=jax.P("rows"),
        out_specs=jax.P("rows"),
    )
    close(jax.jit(spread)(np.arange(8.0)), np.full(8, 1 / 8))
