"""JAX's ways of running, for every model: meshes, shard_map, its guards, and export."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from tests.contract.subjects import for_each_model
from tests.helpers import element

pytestmark = for_each_model


def mesh(kind=AxisType.Auto):
    return jax.make_mesh((4,), ("rows",), (kind,))


def test_rows_that_are_sharded_on_an_explicit_mesh(subject):
    X, y = subject.data(204)

    def fit_and_use(X, y):
        return subject.output(subject.fit(X, y), X)

    sharded = jax.device_put((X, y), jax.NamedSharding(mesh(AxisType.Explicit), P("rows")))
    expected = fit_and_use(X, y)
    for run in (fit_and_use, jax.jit(fit_and_use)):
        np.testing.assert_allclose(run(*sharded), expected, 0, 1e-3 * expected.std())


def test_a_separate_fit_on_each_shard(subject):
    X, y = subject.data()

    def fit(X, y):
        model = subject.fit(X, y)
        return jax.tree.map(lambda leaf: leaf[None], model), subject.output(model, X)

    each = jax.shard_map(fit, mesh=mesh(), in_specs=P("rows"), out_specs=P("rows"))
    Xs = np.concatenate([X, 2 * X, X[:, ::-1], X])
    models, outputs = jax.device_get(jax.jit(each)(Xs, np.tile(y, 4)))
    expected = subject.fit(X[:, ::-1], y)
    subject.agree(element(models, 2), expected, X)
    wanted = subject.output(expected, X[:, ::-1])
    np.testing.assert_allclose(np.split(outputs, 4)[2], wanted, 0, 1e-3 * wanted.std())


def test_a_gradient_inside_shard_map_is_that_of_one_device(subject):
    subject.require("differentiable")
    X, y = subject.data(204)
    probe = np.random.default_rng(2).normal(size=subject.output(subject.fit(X, y), X[:9]).shape)

    def slope(rows, y, **options):
        def outcome(rows):
            return (subject.output(subject.fit(rows, y, **options), X[:9]) * probe).sum()

        return jax.grad(outcome)(rows)

    spread = jax.shard_map(
        lambda X, y: slope(X, y, axis_name="rows"),
        mesh=mesh(),
        in_specs=P("rows"),
        out_specs=P("rows"),
    )
    expected = jax.jit(slope)(X, y)
    np.testing.assert_allclose(jax.jit(spread)(X, y), expected, 0, 2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("guard", ["transfers", "promotion", "nans"])
def test_a_guard_changes_nothing(subject, guard):
    X, y = subject.data()
    X[:, 4] = X[:, 0]  # a copied column takes the rare steps
    guarded = {
        "transfers": jax.transfer_guard("disallow"),
        "promotion": jax.numpy_dtype_promotion("strict"),
        "nans": jax.debug_nans(True),
    }
    with guarded[guard]:
        model = subject.fit(X, y)
        found = subject.output(model, X), subject.cost(model, X, y)
    model = subject.fit(X, y)
    np.testing.assert_allclose(found[0], subject.output(model, X), 1e-3, 1e-3)
    np.testing.assert_allclose(found[1], subject.cost(model, X, y), 1e-3, 1e-3)


def test_a_prediction_exports_for_any_number_of_rows(subject):
    X, y = subject.data()
    model = subject.fit(X, y)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 5"), np.float32)
    exported = jax.export.export(jax.jit(lambda X: subject.output(model, X)))(rows)
    expected = subject.output(model, X[:7])
    np.testing.assert_allclose(exported.call(X[:7]), expected, 0, 1e-3 * expected.std())


def test_a_fit_exports_and_serialises(subject):
    X, y = subject.data()
    exported = jax.export.export(jax.jit(subject.fit))(X, y)
    subject.agree(jax.export.deserialize(exported.serialize()).call(X, y), subject.fit(X, y), X)
