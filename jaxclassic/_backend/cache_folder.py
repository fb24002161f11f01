"""The user's own folder of compiled programs. Whatever goes wrong there costs only a compilation.

An entry is code, so it is read only if nobody but its owner could have written it.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

from jaxclassic._base.errors import InputError

VARIABLE = "JAXCLASSIC_CACHE"
MAX_BYTES = 2**29

_SUFFIX = ".jaxclassic"  # the folder may be the user's choice, and hold other files
_DIGEST_BYTES = hashlib.sha256().digest_size


def find() -> Path | None:
    """The folder, made if it is missing. None if the cache is off, or the folder is not private."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "off" or not hasattr(os, "getuid"):
        return None
    if chosen and not (Path(chosen).is_absolute() or chosen.startswith("~")):
        raise InputError(f"{VARIABLE} must be 'off' or a folder's full path, not {chosen!r}.")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxclassic")
    with contextlib.suppress(OSError, RuntimeError):  # the second means that there is no home
        folder = Path(chosen or usual).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    return None


def read(folder: Path, key: str) -> bytes | None:
    """The contents that were written under `key`, if they are there and whole."""
    path = folder / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            trusted = _is_private(os.fstat(file.fileno()))
            digest, contents = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return contents if trusted and digest == _digest(key, contents) else None


def write(folder: Path, key: str, contents: bytes) -> None:
    """Put an entry in place at one stroke, and then make room for it."""
    with contextlib.suppress(OSError):
        # A draft that a killed process leaves has the suffix too, and so is removed in its turn.
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key, contents) + contents)
            Path(draft).replace(folder / (key + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(folder)


def _trim(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
