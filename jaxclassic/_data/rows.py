"""The fold over rows: over blocks, then over devices. Cores read data in no other way.

It bounds memory by the block, keeps long float32 sums accurate, and is the map-reduce.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxclassic._backend import hardware
from jaxclassic._base import random
from jaxclassic._base.pytree import pytree, static, take
from jaxclassic._data.sources import Source, Streamed

T = TypeVar("T")

# Up to this many terms, a plain running sum loses under a digit.
_PLAIN_SUM_TERMS = 32
_SHORT_ROW = 1024  # numbers


def padded_size(n_rows: int, width: int = 1) -> int:
    """The next of a few sizes: powers of two while rows are few and short, then eight an octave.

    Each can be halved down to under 16 rows, so blocks always divide it.
    """
    bits = max((n_rows - 1).bit_length(), 5)
    step = 2**bits if bits <= 10 and width <= _SHORT_ROW else 2 ** max(bits - 4, 4)
    return max(-(-n_rows // step) * step, 32)


class Block(NamedTuple):
    """Some rows. Padding has weight 0."""

    X: Any
    y: Any
    weight: Float[Array, " n"]
    number: Any  # each row's index in the whole data set
    per_row: Any  # what the solver keeps for each row


@pytree
class Rows:
    """One device's shard of a data set."""

    X: Any  # any pytree of arrays with a row axis, or a `Source`
    weight: Float[Array, " m"]
    fault: Int[Array, ""]  # the Status of bad input that could not raise because it was traced
    first: Int[Array, ""]  # the number of this shard's first row
    y: Any = None
    per_row: Any = None
    axis: Hashable | None = static(default=None)
    masked: bool = static(default=False)  # whether to zero the rows of weight 0 as they are read
    view: Callable[[Array], Array] | None = static(default=None)  # applied to X as it is read
    traced: bool = static(default=False)  # only then can the caller ask for a derivative
    centred: bool = static(default=True)  # if not, statistics are about zero, and there is no bias
    unsliced: bool = static(default=False)  # whether all the rows are one block

    @property
    def size(self) -> int:
        """The rows on this device, with padding."""
        return self.weight.shape[0]

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def n_devices(self) -> int:
        return 1 if self.axis is None else lax.axis_size(self.axis)

    @property
    def cells(self) -> int:
        if isinstance(self.X, Source):
            return self.X.cells
        return sum(leaf.size for leaf in jax.tree.leaves(self.X))

    @property
    def in_order_only(self) -> bool:
        """Whether `take` costs a whole pass, however few rows it takes."""
        return isinstance(self.X, Streamed)

    def with_per_row(self, per_row: object) -> Self:
        """The same rows, with per-row arrays that each block carries as `per_row`."""
        return dataclasses.replace(self, per_row=per_row)

    def through(self, view: Callable[[Array], Array] | None) -> Self:
        """The same rows, with X passed through `view` a block at a time, so as not to copy it."""
        return dataclasses.replace(self, view=view)

    def keeping(self, kept: Bool[Array, " m"] | None) -> Self:
        """The same rows, with weight 0 for those that are set aside."""
        if kept is None:
            return self
        # A code such as 1e37 has no finite square, which even a weight of 0 would turn to NaN.
        return dataclasses.replace(self, weight=jnp.where(kept, self.weight, 0), masked=True)

    def fits(self, width: int) -> bool:
        """Whether a CPU has room for `width` numbers a row, with no `vmap` to multiply them."""
        eager = not self.traced and hardware.tuning().reads_host_memory
        return eager and self.size * width <= hardware.block_cells()

    def at_once(self, width: int) -> Self:
        """The same rows as one block, if X is a plain array and the pass's `width` fits.

        A CPU copies each block out of X, which takes longer than multiplying it by a vector. The
        pass must make no array of X's size, and must not add along the rows in order.
        """
        plain = isinstance(self.X, jax.Array) and self.view is None and not self.masked
        return dataclasses.replace(self, unsliced=True) if plain and self.fits(width) else self

    def sum(self, f: Callable[..., T], *args: object, width: int = 0) -> T:
        """The sum of `f(block, *args)`. `width` counts the numbers that `f` makes for each row.

        Take gradients inside `f`, with respect to `args`.
        """
        return self.map_and_sum(lambda *inputs: (None, f(*inputs)), *args, width=width)[1]

    def map(self, f: Callable[..., T], *args: object, width: int = 0) -> T:
        """`f(block, *args)` for every block, joined along the rows."""
        return self.map_and_sum(lambda *inputs: (f(*inputs), None), *args, width=width)[0]

    def map_and_sum(
        self, f: Callable[..., tuple[Any, Any]], *args: object, width: int = 0
    ) -> tuple[Any, Any]:
        """Both in one pass, for an `f` that returns `(per_row, summand)`."""
        per_row, total = self._scan(f, None, args, width)
        return per_row, self.across_devices(total)

    def fold(
        self, f: Callable[..., T], merge: Callable[[T, T], T], *args: object, width: int = 0
    ) -> T:
        """`f(block, *args)` combined by any associative `merge`, in the order of the rows."""
        return self.map_and_fold(lambda *inputs: (None, f(*inputs)), merge, *args, width=width)[1]

    def map_and_fold(
        self, f: Callable[..., Any], merge: Callable[[T, T], T], *args: object, width: int = 0
    ) -> tuple[Any, T]:
        """`map` and `fold` in one pass, for an `f` that returns `(per_row, term)`."""
        per_row, total = self._scan(f, merge, args, width)
        return per_row, self.merge_devices(total, merge)

    def take(self, indices: Int[Array, " n"]) -> Block:
        """Some of this device's rows."""
        columns = self._whole()._replace(number=None)
        block = jax.tree.map(lambda column: jnp.take(column, indices, 0, mode="clip"), columns)
        if isinstance(self.X, Source):
            block = block._replace(X=self.X.take(indices, block.weight))
        return self._viewed(block._replace(number=self.first + indices))

    def visit(self, chosen: Bool[Array, " m"], f: Callable[..., T], carry: T, size: int) -> T:
        """`carry = f(block, indices, carry)` over this device's chosen rows, `size` at a time.

        The work follows the number chosen. The last block is filled with rows of weight 0 whose
        indices are out of range, so that a scatter drops them.
        """
        size = min(size, self.size)
        queue, length = _compact(chosen, size, self.varying)

        def body(index: Array, carry: T) -> T:
            wanted = index * size + jnp.arange(size, dtype=jnp.int32) < length
            indices = lax.dynamic_slice_in_dim(queue, index * size, size)
            block = self.take(indices)
            block = block._replace(weight=jnp.where(wanted, block.weight, 0))
            return f(block, jnp.where(wanted, indices, self.size), carry)

        n_blocks = -(-length // size)
        with jax.named_scope("chosen_rows"):
            return lax.fori_loop(jnp.zeros_like(n_blocks), n_blocks, body, self.varying(carry))

    def shuffled(self, key: Array, epoch: Array, f: Callable[..., T], carry: T, size: int) -> T:
        """`carry = f(block, number, carry)` over the rows of positive weight, in a random order.

        Every device takes the same number of blocks, so `f` may sum across them. On an
        accelerator that is a fixed number, and the last may have no row of positive weight.
        """
        n_bits = (padded_size(self.size) - 1).bit_length()
        order = random.permutation(n_bits, key, epoch, self.first)
        live = jnp.take(self.weight, order, mode="fill", fill_value=0) > 0
        queue, length = _compact(live, size, self.varying)
        longest = length if self.axis is None else lax.pmax(length, self.axis)

        indices = order[queue]
        # Gathered a batch at a time, each of these would miss the cache that X has just swept.
        y, weight = jax.tree.map(
            lambda column: jnp.take(column, indices, 0, mode="clip"), (self.y, self.weight)
        )
        queued = Block(
            None, y, jnp.where(jnp.arange(len(indices)) < length, weight, 0), indices, None
        )

        def body(index: Array, carry: T) -> T:
            own = jax.tree.map(
                lambda part: lax.dynamic_slice_in_dim(part, index * size, size), queued
            )
            return f(self.take(own.number)._replace(y=own.y, weight=own.weight), index, carry)

        n_blocks = -(-longest // size)
        with jax.named_scope("batches"):
            if not hardware.tuning().scalar_loops:  # the host would be asked after each block
                return lax.scan(
                    lambda c, i: (body(i, c), None),
                    carry,
                    jnp.arange(-(-self.size // size), dtype=jnp.int32),
                )[0]
            return lax.fori_loop(jnp.zeros_like(n_blocks), n_blocks, body, carry)

    def count(self) -> Array:
        """The rows of positive weight, on all devices."""
        return self.across_devices((self.weight > 0).sum(dtype=jnp.int32))

    def numbers(self) -> Int[Array, " m"]:
        """Each row's index in the whole data set."""
        return self.first + jnp.arange(self.size, dtype=jnp.int32)

    def total_weight(self) -> Array:
        """The m of the formulas."""
        return self.sum(lambda block: block.weight.sum())

    def across_devices(self, tree: T) -> T:
        """The sum of each device's `tree`."""
        return tree if self.axis is None else lax.psum(self.varying(tree), self.axis)

    def merge_devices(self, tree: T, merge: Callable[[T, T], T]) -> T:
        """Each device's `tree`, combined in order."""
        if self.axis is None:
            return tree
        n_devices, own = lax.axis_size(self.axis), lax.axis_index(self.axis)
        # Unlike all_gather, psum tells shard_map that every device has the same result.
        shards = jax.tree.map(
            lambda leaf: jnp.zeros((n_devices, *leaf.shape), leaf.dtype).at[own].set(leaf), tree
        )
        shards = self.across_devices(shards)
        return functools.reduce(merge, (take(shards, device) for device in range(n_devices)))

    def varying(self, tree: T) -> T:
        """Mark `tree` as differing between devices, as `shard_map` wants of a local value.

        Without it, a gradient is summed once by autodiff and again by `psum`.
        """
        if self.axis is None:
            return tree
        # axis_index varies wherever shard_map keeps track, and elsewhere there is nothing to mark.
        tracked = jax.typeof(lax.axis_index(self.axis)).manual_axis_type.varying

        def mark(leaf: Array) -> Array:
            missing = tuple(tracked - jax.typeof(leaf).manual_axis_type.varying)
            return lax.pcast(leaf, missing, to="varying") if missing else leaf

        return jax.tree.map(mark, tree)

    def agreed(self, value: Array) -> Array:
        """Undo `varying`, for a value that is the same on every device."""
        varies = self.axis is not None and jax.typeof(value).manual_axis_type.varying
        return lax.pmean(value, self.axis) if varies else value

    def block_size(self, width: int) -> int:
        """The rows in a block, which divide `size`."""
        if isinstance(self.X, Source):
            return hardware.halved(self.size, self.X.most_rows(width))
        if self.unsliced:
            return self.size
        most = hardware.dense_block_rows(self.cells // self.size + width)
        return hardware.halved(self.size, most)

    def _whole(self) -> Block:
        X = None if isinstance(self.X, Source) else self.X
        return Block(X, self.y, self.weight, self.numbers(), self.per_row)

    def _read(self, block: Block, start: Array | int) -> Block:
        if isinstance(self.X, Source):
            block = block._replace(X=self.X.block(start, block.weight))
        return self._viewed(block)

    def _viewed(self, block: Block) -> Block:
        if self.masked:
            block = block._replace(X=jnp.where(block.weight[:, None] > 0, block.X, 0))
        return block if self.view is None else block._replace(X=self.view(block.X))

    def _scan(
        self,
        f: Callable[..., Any],
        merge: Callable[[T, T], T] | None,
        args: tuple[object, ...],
        width: int,
    ) -> tuple[Any, Any]:
        args, size = self.varying(args), self.block_size(width)
        if size == self.size:
            return f(self._read(self._whole(), 0), *args)
        n_blocks = self.size // size
        columns = jax.tree.map(
            lambda leaf: leaf.reshape(n_blocks, size, *leaf.shape[1:]),
            self._whole()._replace(number=None),
        )

        # A gradient taken from outside recomputes each block, and keeps none.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def on_block(index: Array, block: Block) -> tuple[object, T]:
            number = self.first + index * size + jnp.arange(size, dtype=jnp.int32)
            return f(self._read(block._replace(number=number), index * size), *args)

        def body(carry: CompensatedSum, inputs: tuple[Array, Block]) -> tuple[CompensatedSum, Any]:
            per_row, term = on_block(*inputs)
            if merge is not None:
                merged = jax.tree.map(
                    functools.partial(jnp.where, inputs[0] == 0), term, merge(carry.total, term)
                )
                return CompensatedSum(merged, None), per_row
            return carry.plus(term), per_row

        indices = jnp.arange(n_blocks, dtype=jnp.int32)
        shapes = jax.eval_shape(on_block, indices[0], take(columns, 0))[1]
        zero = self.varying(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes))
        compensated = merge is None and n_blocks > _PLAIN_SUM_TERMS
        start = CompensatedSum(zero, zero if compensated else None)
        with jax.named_scope("blocks"):
            end, per_row = lax.scan(body, start, (indices, columns))
        joined = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), per_row)
        return joined, end.total


class CompensatedSum(NamedTuple):
    """A running sum, with Kahan's record of what rounding has added to it."""

    total: Any
    excess: Any

    def plus(self, term: object) -> "CompensatedSum":
        if self.excess is None:
            return CompensatedSum(jax.tree.map(jnp.add, self.total, term), None)
        term = jax.tree.map(jnp.subtract, term, self.excess)
        total = jax.tree.map(jnp.add, self.total, term)
        return CompensatedSum(total, jax.tree.map(_rounding, total, self.total, term))


def _rounding(total: Array, before: Array, term: Array) -> Array:
    return jnp.where(jnp.isfinite(total), (total - before) - term, 0)


def _compact(
    chosen: Array, slack: int, varying: Callable[[tuple[Array, Array]], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The indices where `chosen` holds, then filler, and how many there are."""
    if not hardware.tuning().scalar_loops:
        queue = jnp.nonzero(chosen, size=chosen.size + slack)[0].astype(jnp.int32)
        return queue, chosen.sum(dtype=jnp.int32)
    flags = jnp.pad(chosen, (0, -chosen.size % 8)).reshape(-1, 8).astype(jnp.int32)
    octets = sum(flags[:, bit] << bit for bit in range(8))
    set_bits = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable")
    at = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def append(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        (queue, length), octet = found, at(octets, index)
        indices = 8 * index + at(set_bits.astype(np.int32), octet)
        queue = lax.dynamic_update_slice(queue, indices, (length,), allow_negative_indices=False)
        return queue, length + lax.population_count(octet)

    # On a CPU this loop compiles to one kernel, which beats jnp.nonzero tenfold.
    empty = varying((jnp.zeros(flags.size + slack, jnp.int32), jnp.int32(0)))
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(flags)), append, empty)
