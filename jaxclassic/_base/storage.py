"""Models on disk: one safetensors file, with a JSON manifest of the tree in its metadata."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxclassic._base.errors import StorageError
from jaxclassic._base.manifest import Tensors, decode, encode

FORMAT_VERSION = 2

# safetensors reads a header of 100 MB at most, so a longer manifest than this becomes a tensor.
_LONGEST_MANIFEST = 2**23
_MOST_TENSORS = 500_000  # and each of these takes a line of the header


def save(path: str | os.PathLike[str], model: object) -> None:
    """Write a model to a file that `load` opens. The file is replaced whole or not at all.

    Args:
        path: the file to write, in the safetensors format.
        model: a model, a chain or an online state, or any dict, list, tuple or set of those, of
            arrays and of plain values. Plain values are numbers, text, bytes, dates, times,
            decimals and UUIDs, NumPy's scalars, and pandas' intervals, periods and timestamps.

    Raises:
        StorageError: if `model` holds anything else, such as a function. The message names it.
        TracingError: if `model` is traced.
        OSError: if the file cannot be written.

    Example:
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
    tensors: Tensors = {}
    tree = encode(model, "model", tensors)
    try:
        manifest = json.dumps(tree)
    except ValueError as error:  # Python will not spell out an integer of thousands of digits
        raise StorageError(f"model holds a number that cannot be saved: {error}") from None
    if len(tensors) > _MOST_TENSORS:
        raise StorageError(
            f"model holds {len(tensors):,} arrays, and a file takes {_MOST_TENSORS:,}. "
            f"Stack those of one shape, or save them in several files."
        )
    if len(manifest) > _LONGEST_MANIFEST:
        tensors["manifest"], manifest = np.frombuffer(manifest.encode(), np.uint8), ""
    metadata = {
        "jaxclassic_format": str(FORMAT_VERSION),
        "manifest": manifest,
        "sha256": _digest(manifest, tensors),
    }
    _replace(Path(path).resolve(), safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this version or an earlier one. No code from the file is run.

    Args:
        path: the file to read.

    Returns:
        What was saved. A float64 model stays in float64, whether or not that is enabled.

    Raises:
        StorageError: if the file is damaged, was not written by `save`, or is from a newer version.
        OSError: if the file cannot be opened.

    Example:
        >>> import pathlib, tempfile, jaxclassic as jc
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "line.safetensors")
        ...     jc.save(path, {"model": jc.linear.from_params([2.0]), "year": 2024})
        ...     saved = jc.load(path)
        >>> print(saved["model"].weights, saved["year"])
        [2.] 2024
    """
    if not isinstance(path, str | os.PathLike):
        raise StorageError(f"load takes the path of a file, not a {type(path).__name__}.")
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
    return decode(json.loads(metadata["manifest"] or tensors["manifest"].tobytes()), tensors)


def as_bytes(value: object) -> bytes:
    """A model's static fields, as `jax.export` keeps them."""
    tensors: Tensors = {}
    manifest = json.dumps(encode(value, "model", tensors)).encode()
    return safetensors.numpy.save(tensors | {"manifest": np.frombuffer(manifest, np.uint8)})


def from_bytes(contents: bytes) -> Any:
    tensors = safetensors.numpy.load(bytes(contents))
    return decode(json.loads(tensors["manifest"].tobytes()), tensors)


def _require_known_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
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
