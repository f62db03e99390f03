"""Writing keys as TOML, with their comments."""

import json
from collections.abc import Iterator
from typing import Any

Keys = dict[str, tuple[Any, str]]
"""A section: each key's value and its comment. A key that begins with ``#`` is only shown."""


def key_lines(keys: Keys) -> Iterator[str]:
    for key, (value, comment) in keys.items():
        line = f"{key} = {f'{value:_}' if type(value) is int and value > 9_999 else as_toml(value)}"
        yield f"{line:<28}  # {comment}" if comment else line


def as_toml(value: Any) -> str:
    """Write a value as TOML. JSON's strings, numbers, flags and lists are TOML's too."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))
