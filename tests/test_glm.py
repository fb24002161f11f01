"""A new family needs only its cost, its start and its model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor

import jaxclassic as jc
from jaxclassic._base.pytree import pytree
from jaxclassic._data.boundary import read_rows
from jaxclassic._exec import driver
from jaxclassic._linalg.preconditioning import Affine
from jaxclassic.glm.problem import GlmProblem
from jaxclassic.glm.training import GlmPlan
from jaxclassic.glm.uncertainty import spread_of
from jaxclassic.optimize.solvers import Lbfgs, Newton
from tests.helpers import close, rng


@pytree
class PoissonLoss(GlmProblem):
    def row_costs(self, scores, y):
        return jnp.exp(scores[0]) - y * scores[0] + jax.scipy.special.gammaln(y + 1)


@pytree
class PoissonPlan(GlmPlan):
    def intercepts(self, rows):
        return jnp.log(rows.sum(lambda b: b.weight @ b.y) / rows.total_weight())[None, None]

    def problem(self, rows, number, **shared):
        return PoissonLoss(**shared)

    def model(self, params):
        return jc.linear.Linear(params.weights[0], params.intercept[0])


@pytest.mark.parametrize("solver", [Newton, Lbfgs])
def test_a_poisson_family_gets_the_optimum_and_its_errors_on_raw_columns(solver):
    Z = rng().normal(size=(500, 3))
    y = rng().poisson(np.exp(1 + Z @ [0.5, -0.3, 0])).astype(np.float32)
    units = np.array([1e3, 1, 1e-3])
    data = read_rows(Z * units + [5e4, 0, 0]).with_targets(y)
    model = driver.run(
        PoissonPlan(solver(np.float32(1e-5)), np.float32(0), None, max_iter=50), data
    )
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(
        Z, y.astype(float)
    )
    close(model.weights * units, expected.coef_, atol=1e-4)

    at = Affine(model.weights[None], model.intercept[None])
    family = functools.partial(PoissonLoss, l2=jnp.zeros(()))
    errors = jax.jit(lambda rows: spread_of(rows, family, at, None).errors)(data.rows)
    A = np.c_[Z, np.ones(len(Z))]
    covariance = np.linalg.inv(A.T * expected.predict(Z) @ A)
    close(errors.weights[0] * units, np.sqrt(np.diag(covariance))[:3], 1e-3)
