"""The reader's window run along many lines, laid end to end in pieces of one width."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxclassic._backend.stages import Stage
from jaxclassic.ocr import networks
from jaxclassic.ocr.alphabet import SPACE
from jaxclassic.ocr.dispatch import in_batches
from jaxclassic.ocr.networks import LINE_HEIGHT, STRIDE, Weights

# The halo and the gap are as far as a window sees, so no line's result depends on another.
_PIECE, _HALO, _GAP = 512, 48, 16
# The reader learnt from signs, whose spaces are wider than those in print. This corrects its prior.
_SPACE_LOG_ODDS = 2.0


class Windows(NamedTuple):
    """The probabilities along one view of a line."""

    classes: Float[np.ndarray, "windows classes"]
    splits: Float[np.ndarray, " 2*windows"]  # in each half of a stride


def slide_along(weights: Weights, views: Sequence[Float[np.ndarray, "32 _"]]) -> list[Windows]:
    """What the reader says of each view."""
    if not views:
        return []
    widths = np.array([view.shape[1] for view in views], int)
    starts = np.cumsum(widths + _GAP) - widths - _GAP
    inner = _PIECE - 2 * _HALO
    total = -(-int(starts[-1] + widths[-1]) // inner) * inner
    strip = np.zeros((LINE_HEIGHT, total + 2 * _HALO), np.float32)
    used = np.zeros(strip.shape[1], bool)
    for view, start in zip(views, starts + _HALO, strict=True):
        columns = slice(start, start + view.shape[1])
        strip[:, columns] = networks.standardized(np, view[None], np.array([view.shape[1]]))[0]
        used[columns] = True
    pieces = sliding_window_view(strip, _PIECE, 1)[:, ::inner].swapaxes(0, 1)
    found = in_batches(
        _on_pieces, weights, pieces, sliding_window_view(used, _PIECE)[::inner, ::STRIDE]
    )
    found = found.reshape(total // STRIDE, -1)
    windows = map(slice, starts // STRIDE, (starts + widths) // STRIDE)
    return [Windows(found[own, :-2], found[own, -2:].ravel()) for own in windows]


def _read(weights: Weights, pieces: Float[Array, "n 32 w"], used: Bool[Array, "n w/4"]) -> Array:
    classes, splits = networks.reader_outputs(weights, pieces, used)
    classes = classes.at[..., SPACE].add(_SPACE_LOG_ODDS)
    both = [jax.nn.softmax(classes), jax.nn.sigmoid(splits).reshape(len(pieces), -1, 2)]
    return jnp.concatenate(both, 2)[:, _HALO // STRIDE : -_HALO // STRIDE]


_on_pieces = Stage(_read, ())
