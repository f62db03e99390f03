"""A coder's arguments as values that can be compared, and as JSON and tensors for a model file."""

from typing import Any

import numpy as np

from featcore._base import InputError

_PLAIN = (type(None), bool, int, float, str)


def plain_value(value: Any) -> Any:
    """Return a NumPy scalar, such as a grid search gives, as Python's own. Anything else stays as it is."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def comparable(value: Any) -> Any:
    """Return a stand-in for a value that ``==`` and ``hash`` accept, even if the value is or holds an array."""
    if isinstance(value, np.ndarray):
        return value.shape, tuple(value.ravel().tolist())
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    return value


def shown_value(value: Any) -> str:
    """Return an argument as messages show it, without an array's values or the end of a long list."""
    if isinstance(value, np.ndarray):
        return f"<array of {value.shape}>"
    text = repr(value)
    return f"{text[:60]}…" if isinstance(value, list | tuple) and len(text) > 80 else text


def to_stored(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """Return an argument as JSON. An array goes into ``tensors``, under ``name``, and the JSON refers to it."""
    if isinstance(value := plain_value(value), _PLAIN):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[name] = value.astype(value.dtype.newbyteorder("="), copy=False)
        return {"tensor": name}
    if isinstance(value, list | tuple):
        items = [to_stored(item, f"{name}.{number}", tensors) for number, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    found = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
    raise InputError(
        f"{name} cannot be stored with a model: it must be a number, text, a flag, None, an array of numbers, "
        f"or a list or a tuple of those, not {found}"
    )


def from_stored(stored: Any, tensors: dict[str, np.ndarray]) -> Any:
    """Rebuild an argument from what `to_stored` gave, and take its arrays out of ``tensors``."""
    match stored:
        case {"tensor": name}:
            return tensors.pop(name)
        case {"tuple": items}:
            return tuple(from_stored(items, tensors))
        case [*items]:
            return [from_stored(item, tensors) for item in items]
    return stored
