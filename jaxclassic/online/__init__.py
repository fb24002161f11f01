"""Online learning: learn from each example or batch, then discard it.

Each module has a pure pair, `state = init(...)` and `state = update(state, X, ...)`, which works
under `jit` and `lax.scan`. `state.model` is the ordinary model so far, and `jc.save` takes a state.

>>> import numpy as np, jaxclassic as jc
>>> state = jc.online.linear.init(1)
>>> for area in np.random.default_rng(0).uniform(500, 4000, 2000):
...     state = jc.online.linear.update(state, [area], 50_000 + 130 * area)
>>> print(state.n_seen, state.model.weights.round(-1))
2000 [130.]

A bad batch raises, and leaves the state as it was. Under a trace it is skipped and counted in
`state.n_rejected`, and `jc.check(state)` raises afterwards.
"""

from jaxclassic.online import anomaly, kmeans, linear, logistic, mlp, pca

__all__ = ["anomaly", "kmeans", "linear", "logistic", "mlp", "pca"]
