"""The training run: materials, the language model and both networks, each resumable."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array
from tqdm import tqdm

from jaxclassic._base.errors import StorageError
from jaxclassic._base.storage import load, save
from jaxclassic.ocr import networks, synthesis
from jaxclassic.ocr.synthesis import Materials
from jaxclassic.ocr.synthesis.glyphs import Glyphs
from jaxclassic.ocr.train.lessons import Lesson
from jaxclassic.optimize import batch_update

_STEPS_PER_CHECKPOINT = 100
_PEAK_RATE = 0.012


def prepared(folder: Path, fonts: list[Path], words: dict[str, float], size: int) -> Materials:
    """The materials, which are made once and kept in `folder`."""
    path, sources = folder / "materials.safetensors", [list(map(str, fonts)), len(words), size]
    if not path.exists():
        made = synthesis.gather(fonts, words, n_words=400 * size, n_textures=size)
        save(path, [sources, list(made.glyphs), *made[1:]])
    found, glyphs, *rest = load(path)
    _require_same(path, found, sources)
    return Materials(Glyphs(*glyphs), *rest)


def taught(lesson: Lesson, materials: Materials, path: Path) -> networks.Weights:
    """Weights after all of the lesson's steps. A run that is stopped goes on from `path`."""
    weights = networks.random_weights(jax.random.key(0), lesson.layers)
    state, done = (weights, _optimizer(lesson).init(weights)), 0
    plan = [lesson.steps, lesson.batch_size, repr(lesson.layers)]
    if path.exists():
        found, done, leaves = load(path)
        _require_same(path, found, plan)
        state = jax.tree.unflatten(jax.tree.structure(state), leaves)
    with tqdm(desc=path.stem, total=lesson.steps, initial=done, mininterval=10) as bar:
        while done < lesson.steps:
            until = min(done + max(_STEPS_PER_CHECKPOINT, lesson.steps // 100), lesson.steps)
            state, cost = _practise(lesson, state, materials, done, until)
            if not np.isfinite(cost):
                raise FloatingPointError(f"The cost was {cost} between steps {done} and {until}.")
            save(path, [plan, until, jax.tree.leaves(state)])
            bar.set_postfix(cost=f"{cost:.4f}", refresh=False)
            bar.update(until - done)
            done = until
    return state[0]


def _require_same(path: Path, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise StorageError(f"{path} is from a run with other settings. Delete it, or use theirs.")


def _optimizer(lesson: Lesson) -> Any:
    """Muon (Jordan et al. 2024), at a rate that warms up and then falls in a straight line."""
    warm = lesson.steps // 40 + 1
    peak = _PEAK_RATE * min(1, (8000 / lesson.steps) ** 0.4)

    def rate(step: Array) -> Array:
        return peak * jnp.minimum((step + 1) / warm, 1 - step / lesson.steps)

    muon = optax.contrib.muon(rate, weight_decay=0.03, adam_learning_rate=lambda t: rate(t) / 4)
    return optax.chain(optax.clip_by_global_norm(20.0), muon)


@functools.partial(jax.jit, static_argnums=0)
def _practise(lesson: Lesson, state: Any, materials: Materials, start: int, stop: int) -> Any:
    def step(number: Array, carry: Any) -> Any:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(1), number), lesson.batch_size)
        batch = lax.optimization_barrier(jax.vmap(lesson.example, (0, None))(keys, materials))
        (weights, memory), total = carry
        weights, memory, cost = batch_update(
            lambda weights: (lesson.cost(weights, batch),) * 2, weights, _optimizer(lesson), memory
        )
        return (weights, memory), total + cost

    state, total = lax.fori_loop(start, stop, step, (state, 0.0))
    return state, total / (stop - start)
