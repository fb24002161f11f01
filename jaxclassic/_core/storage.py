"""Models on disk: one safetensors file, with a JSON manifest of the tree in its metadata."""

import dataclasses
import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from jaxclassic._core.errors import StorageError, TracingError
from jaxclassic._core.pytree import STORED_TYPES, is_traced

FORMAT_VERSION = 1

Tensors = dict[str, NDArray[Any]]

_CONTAINERS = {"tuple": tuple, "list": list}


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Write a model, or any dict, list or tuple of models and arrays.

    The file is replaced whole or not at all.

    >>> import pathlib, tempfile, jaxclassic as jc
    >>> X, y = jc.datasets.load_iris()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jc.save(pathlib.Path(folder, "iris.safetensors"), jc.logistic.fit(X, y))
    ...     print(jc.load(pathlib.Path(folder, "iris.safetensors")).predict(X[:1]))
    ['setosa']
    """
    if not isinstance(path, str | os.PathLike):
        raise StorageError(
            f"save takes the path and then the model, not a {type(path).__name__} first."
        )
    if is_traced(model):
        raise TracingError("A traced model cannot be saved. Save the result of jit or vmap.")
    tensors: Tensors = {}
    manifest = json.dumps(_encode(model, "model", tensors))
    metadata = {
        "jaxclassic_format": str(FORMAT_VERSION),
        "manifest": manifest,
        "sha256": _digest(manifest, tensors),
    }
    _replace(Path(path).resolve(), safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code from the file is run."""
    Path(path).open("rb").close()  # the system's own errors name the path and the cause
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _require_known_format(path, metadata)
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError) as error:
        raise StorageError(f"{path} is damaged, or is not a saved model: {error}") from None
    if _digest(metadata.get("manifest", ""), tensors) != metadata.get("sha256"):
        raise StorageError(f"{path} is damaged: its contents do not match its checksum.")
    return _decode(json.loads(metadata["manifest"]), tensors)


def _require_known_format(path: Any, metadata: dict[str, str]) -> None:
    version = metadata.get("jaxclassic_format")
    if version is None:
        raise StorageError(f"{path} is a safetensors file, but jaxclassic did not write it.")
    if not version.isdecimal() or int(version) < 1:
        raise StorageError(f"{path} is damaged: its format version is {version!r}.")
    if int(version) > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {version}, from a newer jaxclassic; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxclassic."
        )


def _replace(path: Path, contents: bytes) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _digest(manifest: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def _encode(value: Any, where: str, tensors: Tensors) -> Any:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _encode_array(value, where, tensors)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in _CONTAINERS.values():
        items = [_encode(item, f"{where}[{i}]", tensors) for i, item in enumerate(value)]
        return {"kind": type(value).__name__, "items": items}
    if type(value) is dict:
        pairs = [
            [
                _encode(key, f"a key of {where}", tensors),
                _encode(item, f"{where}[{key!r}]", tensors),
            ]
            for key, item in value.items()
        ]
        return {"kind": "dict", "items": pairs}
    for name, stored in STORED_TYPES.items():
        if type(value) is stored:
            names = _field_names(value)
            fields = {key: _encode(getattr(value, key), f"{where}.{key}", tensors) for key in names}
            return {"kind": "object", "type": name, "fields": fields}
    while hasattr(value, "function"):  # a user's own, inside one of the library's wrappers
        value = value.function
    described = getattr(value, "__qualname__", f"a {type(value).__qualname__}")
    raise StorageError(
        f"{where} is {described}, which cannot be saved: a file holds arrays, plain values "
        f"and jaxclassic's own types, and never code."
    )


def _field_names(value: Any) -> Any:
    return getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]


def _encode_array(value: Any, where: str, tensors: Tensors) -> dict[str, Any]:
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        data = _encode_array(jax.random.key_data(value), where, tensors)
        return {"kind": "key", "impl": str(jax.random.key_impl(value)), "data": data}
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        items = [_encode(item, where, tensors) for item in array.ravel().tolist()]
        return {"kind": "text", "dtype": array.dtype.str, "shape": array.shape, "items": items}
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise StorageError(f"{where} has dtype {array.dtype}, which cannot be saved.")
    name = f"{len(tensors)}:{where}"
    native = np.array(array, array.dtype.newbyteorder("="), order="C")
    # bfloat16 and its kin travel as their bits.
    tensors[name] = (
        native
        if native.dtype.isbuiltin == 1 or native.dtype.kind in "biu"
        else native.view(f"u{native.itemsize}")
    )
    kind = "jax" if isinstance(value, jax.Array) else "numpy"
    return {"kind": kind, "tensor": name, "dtype": native.dtype.name}


def _decode(node: Any, tensors: Tensors) -> Any:
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind in ("jax", "numpy"):
        array = tensors[node["tensor"]].view(jnp.dtype(node["dtype"]))
        return _on_device(array) if kind == "jax" else array
    if kind == "key":
        return jax.random.wrap_key_data(_decode(node["data"], tensors), impl=node["impl"])
    if kind == "object":
        if node["type"] not in STORED_TYPES:
            raise StorageError(
                f"The file holds a {node['type']}, from a newer jaxclassic. Upgrade it."
            )
        fields = {key: _decode(field, tensors) for key, field in node["fields"].items()}
        return STORED_TYPES[node["type"]](**fields)
    if kind == "dict":
        return {_decode(key, tensors): _decode(item, tensors) for key, item in node["items"]}
    items = [_decode(item, tensors) for item in node["items"]]
    if kind == "text":
        return np.array(items, node["dtype"]).reshape(node["shape"])
    return _CONTAINERS[kind](items)


def _on_device(array: NDArray[Any]) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise StorageError(
            f"The file holds {array.dtype} parameters, which JAX would round to 32 bits. "
            f"Load it with float64 enabled: `with jax.enable_x64(True): ...`."
        )
    return jax.device_put(array)
