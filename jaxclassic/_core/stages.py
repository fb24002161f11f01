"""A compiled stage: `jax.jit` under a trace, and otherwise a program from the library's caches."""

import collections
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxclassic._core import program_cache
from jaxclassic._core.program_cache import Program

# A program holds some 240 memory mappings, and Linux allows a process 65,530.
MAX_PROGRAMS = 128
_SMALL_CELLS = 2**16
_QUICK_COMPILATION: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    _QUICK_COMPILATION["xla_cpu_use_fusion_emitters"] = False

_programs: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()
_lock = threading.Lock()
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


class Stage:
    """`function`, compiled for each structure and shape of its arguments."""

    def __init__(self, function: Callable[..., Any], static_names: Sequence[str]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._name = function, (function.__module__, function.__qualname__)
        self._jitted = jax.jit(function, static_argnames=static_names)
        names = list(inspect.signature(function).parameters)
        self._static = [names.index(name) for name in static_names]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or get_opaque_trace_state() != _UNTRACED:
            return self._jitted(*args, **kwargs)
        statics = {place: args[place] for place in self._static if place < len(args)}
        dynamic = [None if place in statics else arg for place, arg in enumerate(args)]
        leaves, structure = jax.tree.flatten(dynamic)
        kinds, settings = tuple(map(_kind, leaves)), _settings()
        if None in kinds or not settings.usual:
            return self._jitted(*args)
        signature = (tuple(statics.items()), structure, kinds)
        key = (self, settings, signature)
        with _lock:
            if program := _programs.get(key):
                _programs.move_to_end(key)
        if program is None:
            program = self._program(signature, dynamic)
            with _lock:
                _programs[key] = program
                if len(_programs) > MAX_PROGRAMS:
                    _programs.popitem(last=False)
        return jax.tree.unflatten(program.structure, program.call(*leaves))

    def _program(self, signature: tuple[Any, ...], dynamic: list[Any]) -> Program:
        options = _QUICK_COMPILATION if _settings().on_cpu and _is_brief(dynamic) else {}
        # A function that is made at run time has no name of its own.
        is_named = "<" not in self._name[1]
        entry = is_named and program_cache.entry_for((self._name, options, signature), dynamic)
        if entry and (program := entry.load()):
            return program
        program = self._compile(dict(signature[0]), dynamic, options)
        if entry:
            entry.store(program)
        return program

    def _compile(self, statics: dict[int, Any], dynamic: list[Any], options: Any) -> Program:
        (leaves, structure), returned = jax.tree.flatten(dynamic), []

        # JAX's own caches last only as long as this function, so dropping the program frees it.
        def flat(*leaves: Any) -> list[Any]:
            args = enumerate(jax.tree.unflatten(structure, leaves))
            results, form = jax.tree.flatten(self._function(*(statics.get(i, x) for i, x in args)))
            returned.append(form)
            return results

        flat.__name__ = flat.__qualname__ = self._function.__name__
        return Program(jax.jit(flat).lower(*leaves).compile(options), returned[0])


def _kind(leaf: Any) -> Hashable:
    """All of a leaf that shapes a program. None for one that is left to `jit`."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), False
    if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
        known = leaf.aval
        return None if leaf.committed else (known.shape, known.dtype, known.weak_type)
    return type(leaf).__name__ if type(leaf) in (bool, int, float) else None


def _is_brief(arguments: Any) -> bool:
    """Whether this is a program on a few rows, which takes far longer to compile than to run."""

    def describes_itself(node: Any) -> bool:
        return hasattr(node, "cells") or hasattr(node, "runs_long")

    parts = jax.tree.leaves(arguments, is_leaf=describes_itself)
    if any(hasattr(part, "runs_long") for part in parts) or not any(map(describes_itself, parts)):
        return False
    # Rows count their own cells, which may not be in memory.
    return sum(getattr(part, "cells", None) or np.size(part) for part in parts) <= _SMALL_CELLS


@jax.tree_util.register_static
class _Settings:
    """JAX's settings. `jit` makes one of these for each state of those that shape a program."""

    def __init__(self) -> None:
        config: Any = jax.config
        debugging = config.jax_debug_nans or config.jax_debug_infs or config.jax_disable_jit
        self.usual = not debugging and jax.sharding.get_abstract_mesh().empty
        device = config.jax_default_device
        self.on_cpu = (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


_settings = jax.jit(lambda: _Settings())
