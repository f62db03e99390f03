"""Checkpoint files: nested plain values, arrays and dataclasses, in a zip of ``.npy`` files, with no pickle."""

import dataclasses
import io
import json
from importlib import import_module
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, extension_modules
from featcore._torch import to_host


class UnstorableError(TypeError):
    """Says that a value is of a type that a checkpoint cannot hold."""


def save_checkpoint(location: str, value: Any) -> None:
    arrays: list[np.ndarray] = []
    tree, content = json.dumps(_flattened(value, arrays)), io.BytesIO()
    np.savez(content, *arrays, tree=np.frombuffer(tree.encode(), np.uint8))
    _files.write_bytes(location, content.getbuffer(), durable=True)


def load_checkpoint(location: str) -> Any:
    """Read a checkpoint. It raises `FileNotFoundError`, or `DamagedFileError` if the zip's checksums show damage."""
    with _files.reporting_outage(location):
        content = _files.read_bytes(location)
    try:
        with np.load(io.BytesIO(content)) as stored:
            if stored.zip.testzip():  # NumPy stops reading where an array's header says, short of the checksum
                raise ValueError("a checksum is wrong")
            return _rebuilt(json.loads(stored["tree"].tobytes()), stored)
    except MemoryError:
        raise
    except Exception as error:
        raise DamagedFileError(location, "is damaged, or from another release") from error


def _is_trusted(module: str) -> bool:
    """Say whether a checkpoint may name the module's classes: featcore's own, and those of installed extensions."""
    package = module.partition(".")[0]
    return package in ("featcore", "featpipe") or package in extension_modules()


def _fields(kind: type) -> tuple[str, ...]:
    if _is_trusted(kind.__module__) and "." not in kind.__qualname__:
        if dataclasses.is_dataclass(kind):
            return tuple(field.name for field in dataclasses.fields(kind) if field.init)
        if issubclass(kind, tuple) and "_fields" in vars(kind):
            return vars(kind)["_fields"]
    raise UnstorableError(f"a checkpoint cannot hold a {kind.__name__}")


def _flattened(value: Any, arrays: list[np.ndarray]) -> Any:
    """Turn a value into JSON: a plain one as it is, and any other as a list that starts with its kind."""
    kind = type(value := to_host(value))
    if value is None or kind in (str, int, float, bool):
        return value
    if kind in (list, tuple):
        return [kind.__name__, *(_flattened(item, arrays) for item in value)]
    if isinstance(value, dict):
        return ["dict", *(_flattened(item, arrays) for item in value.items())]
    if isinstance(value, np.dtype):
        return ["dtype", "T" if value.kind == "T" else value.str]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["texts", value.shape, value.ravel().tolist()]
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "number", f"arr_{len(arrays) - 1}"]
    return [f"{kind.__module__}:{kind.__name__}", *(_flattened(getattr(value, name), arrays) for name in _fields(kind))]


def _rebuilt(node: Any, arrays: Any) -> Any:
    match node:
        case ["dtype", name]:
            return np.dtype(name)
        case ["texts", shape, texts]:
            return np.array(texts, object).reshape(shape)
        case ["array", name]:
            return arrays[name]
        case ["number", name]:
            return arrays[name][()]
        case [name, *inner]:
            items = [_rebuilt(item, arrays) for item in inner]
            if container := {"list": list, "tuple": tuple, "dict": dict}.get(name):
                return container(items)
            module, _, name = name.partition(":")
            if not _is_trusted(module):
                raise UnstorableError(f"a checkpoint cannot hold what is from {module}")
            kind = getattr(import_module(module), name)
            return kind(**dict(zip(_fields(kind), items, strict=True)))
    return node
