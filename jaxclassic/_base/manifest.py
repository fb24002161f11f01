"""A tree of models, arrays and plain values as JSON that refers to a table of tensors."""

import dataclasses
import importlib
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxclassic._base.errors import StorageError, TracingError
from jaxclassic._base.float64 import to_device
from jaxclassic._base.inputs import AnyArray
from jaxclassic._base.pytree import STORED_TYPES
from jaxclassic._base.stored_values import FORMS, form_name
from jaxclassic._base.trainable import Trainable, hold

Tensors = dict[str, NDArray[Any]]

_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}
_RENAMED_SINCE_FORMAT_1 = {
    "Linear": {"level": "intercept"},
    "Logistic": {"level": "intercept"},
    "SVM": {"level": "intercept", "places": "indices"},
    "KMeans": {"offsets": "shifted_centers"},
    "KMeansLearner": {"offsets": "shifted_centers"},
    "Selection": {"places": "indices"},
}
_MAX_DEPTH = 100  # well within what JSON's reader can follow


def encode(value: Any, where: str, tensors: Tensors, depth: int = 0) -> object:
    """The JSON for `value`, whose arrays are added to `tensors`. Errors call it `where`."""

    def inner(item: object, path: str = where) -> object:
        return encode(item, path, tensors, depth + 1)

    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth > _MAX_DEPTH:
        raise StorageError(f"{where[:60]}... holds itself, or is nested too deeply to be saved.")
    if type(value) in _CONTAINERS.values():
        items = [inner(item, f"{where}[{i}]") for i, item in enumerate(value)]
        return {"kind": type(value).__name__, "items": items}
    if type(value) is dict:
        pairs = [
            [inner(key, f"a key of {where}"), inner(item, f"{where}[{key!r}]")]
            for key, item in value.items()
        ]
        return {"kind": "dict", "items": pairs}
    if (name := form_name(value)) in FORMS:
        return {"kind": "value", "type": name, "items": [inner(x) for x in _parts(value, where)]}
    if isinstance(value, np.ndarray) and value.dtype in (object, np.dtypes.StringDType()):
        cells = _unmasked(value, where).ravel().tolist()
        node = {"kind": "text", "dtype": value.dtype.char, "shape": value.shape}
        if set(map(type, cells)) == {str}:
            return node | _encode_strings(cells, tensors)
        return node | {"items": [inner(cell, f"an entry of {where}") for cell in cells]}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _encode_array(value, where, tensors)
    for name, stored in STORED_TYPES.items():
        if type(value) is stored:
            fields = {key: inner(getattr(value, key), f"{where}.{key}") for key in _fields(value)}
            held = getattr(value, "held", None) is not None
            return {"kind": "object", "type": name, "fields": fields, "held": held}
    while callable(value) and hasattr(value, "function"):  # a user's own, in one of our wrappers
        value = value.function
    described = getattr(value, "__qualname__", f"a {type(value).__qualname__}")
    raise StorageError(
        f"{where} is {described}, which cannot be saved: a file holds arrays, plain values "
        f"and jaxclassic's own types, and never code."
    )


def decode(node: Any, tensors: Tensors, in_model: bool = False) -> Any:
    """The inverse of `encode`, for this format and the earlier ones."""
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind in ("jax", "numpy"):
        array = tensors[node["tensor"]].view(jnp.dtype(node["dtype"]))
        array = array.reshape(node.get("shape", array.shape))
        return to_device(array) if kind == "jax" else array
    if kind == "scalar":
        return np.frombuffer(bytes.fromhex(node["bytes"]), jnp.dtype(node["dtype"]))[0]
    if kind == "key":
        return jax.random.wrap_key_data(decode(node["data"], tensors), impl=node["impl"])
    if kind == "object":
        if node["type"] not in STORED_TYPES:
            _import_every_model()
        stored = _known(STORED_TYPES, node["type"])
        inside = in_model or issubclass(stored, Trainable)
        names = _RENAMED_SINCE_FORMAT_1.get(node["type"], {})
        fields = {names.get(key, key): x for key, x in node["fields"].items()}
        made = stored(**{key: decode(x, tensors, inside) for key, x in fields.items()})
        # Format 1 does not say. There, only the models on a recorded path are not held.
        return hold(made) if node.get("held", inside and not in_model) else made
    if kind == "dict":
        pairs = ([decode(part, tensors, in_model) for part in pair] for pair in node["items"])
        return {_hashable(key): item for key, item in pairs}
    if "lengths" in node:
        items = _decode_strings(tensors[node["utf8"]], tensors[node["lengths"]])
    else:
        items = [decode(item, tensors, in_model) for item in node["items"]]
    if kind == "text":
        return np.fromiter(items, object, len(items)).astype(node["dtype"]).reshape(node["shape"])
    if kind == "value":
        return _known(FORMS, node["type"]).rebuild(*items)
    return _CONTAINERS[kind](items)


def _fields(value: Any) -> list[str]:
    if isinstance(value, tuple):
        return list(value._fields)  # type: ignore[attr-defined]
    return [field.name for field in dataclasses.fields(value) if field.metadata.get("stored", True)]


def _parts(value: object, where: str) -> list[object]:
    """The parts of one of the `FORMS`, once they are known to rebuild."""
    form = FORMS[form_name(value)]
    try:
        parts = form.parts(value)
        form.rebuild(*parts)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise StorageError(f"{where} is {value!r}, which cannot be saved: {error}") from None
    return parts


def _unmasked(array: AnyArray | np.generic, where: str) -> NDArray[Any]:
    if np.ma.is_masked(array):
        raise StorageError(f"{where} is a masked array. Save its data and its mask apart.")
    return np.asarray(array)


def _added(tensor: NDArray[Any], tensors: Tensors) -> str:
    name = str(len(tensors))
    tensors[name] = tensor
    return name


def _encode_array(value: AnyArray | np.generic, where: str, tensors: Tensors) -> dict[str, object]:
    if isinstance(value, jax.core.Tracer):
        raise TracingError("A traced model cannot be saved. Save the result of jit or vmap.")
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        data = _encode_array(jax.random.key_data(value), where, tensors)
        return {"kind": "key", "impl": str(jax.random.key_impl(value)), "data": data}
    array = _unmasked(value, where)
    dtype = array.dtype
    known = dtype.kind in "biucSUmM" or jnp.issubdtype(dtype, jnp.floating)
    if not known or dtype.char in "gG":  # a long double differs between machines
        raise StorageError(f"{where} has dtype {dtype}, which cannot be saved.")
    native = np.asarray(array, dtype.newbyteorder("="), order="C")
    node = {"dtype": native.dtype.str if dtype.kind in "SU" else native.dtype.name}
    if isinstance(value, np.generic):
        return node | {"kind": "scalar", "bytes": native.tobytes().hex()}
    # What safetensors has no name for, such as bfloat16, dates and text, travels as its bytes.
    named = dtype.kind in "biu" or dtype.char in "efd"
    tensor = _added(native if named else native.reshape(-1).view(np.uint8), tensors)
    kind = "jax" if isinstance(value, jax.Array) else "numpy"
    return node | {"kind": kind, "tensor": tensor, "shape": array.shape}


def _encode_strings(strings: list[str], tensors: Tensors) -> dict[str, str]:
    """End to end, since there may be millions of ids."""
    joined = np.frombuffer("".join(strings).encode(errors="surrogatepass"), np.uint8)
    lengths = np.fromiter(map(len, strings), np.uint32, len(strings))
    return {"utf8": _added(joined, tensors), "lengths": _added(lengths, tensors)}


def _decode_strings(utf8: NDArray[np.uint8], lengths: NDArray[np.uint32]) -> list[str]:
    joined = utf8.tobytes().decode(errors="surrogatepass")
    ends = itertools.accumulate(lengths.tolist(), initial=0)
    return [joined[start:end] for start, end in itertools.pairwise(ends)]


def _hashable(key: object) -> object:
    """Format 1 wrote NumPy's scalars as arrays, which cannot be keys."""
    if type(key) is tuple:
        return tuple(map(_hashable, key))
    return key[()] if isinstance(key, np.ndarray) else key


def _import_every_model() -> None:
    """A type is known once its module is imported, which the package does on first use."""
    package = importlib.import_module("jaxclassic")
    for name in package.__all__:
        getattr(package, name)


def _known(types: dict[str, Any], name: str) -> Any:
    if name not in types:
        raise StorageError(f"The file holds a {name}, from a newer jaxclassic. Upgrade it.")
    return types[name]
