"""Checks on arguments, which raise an `InputError` that names the argument."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from featcore._base.errors import FormatVersionError, InputError

T = TypeVar("T")

MAX_SQUARE = 16_384
"""The side of the largest covariance or atom-by-atom matrix that a learner keeps (2 GiB in float64)."""

TOO_LARGE = "the values are too large: their squares overflow float64. Divide them by a constant"


def check_count(name: str, value: object, *, least: int = 1, optional: bool = False) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_number(name: str, value: object, *, zero: bool = True, optional: bool = False) -> None:
    if value is None and optional:
        return
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 <= number < math.inf) or (number == 0 and not zero):
        raise InputError(f"{name} must be a number {'of at least' if zero else 'above'} 0, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_square(side: int, what: str, advice: str) -> None:
    """Refuse a ``side × side`` float64 matrix that is past the limit, before it is allocated."""
    if side > MAX_SQUARE:
        raise InputError(
            f"{side:,} {what} need a {side:,} × {side:,} matrix, which takes {side**2 * 8 / 2**30:,.1f} GiB; "
            f"the limit is {MAX_SQUARE:,} {what}. {advice}"
        )


def unknown_key(key: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(key.lower(), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
    return f"unknown key {key!r}; {hint}"


def construct(kind: Callable[..., T], arguments: Mapping[str, Any], hidden: Collection[str] = ()) -> T:
    """Call ``kind(**arguments)`` with arguments that a person typed, and name any that is unknown or missing."""
    known = {name: each for name, each in inspect.signature(kind).parameters.items() if name not in hidden}
    if inspect.isabstract(kind):
        raise InputError(f"{kind.__name__} must implement {', '.join(sorted(vars(kind)['__abstractmethods__']))}")
    for key in arguments:
        if not known:
            raise InputError(f"{kind.__name__} takes no {key!r}, nor any key; is it a dataclass with annotated fields?")
        if key not in known:
            raise InputError(unknown_key(key, known))
    for name, each in known.items():
        if name not in arguments and each.default is each.empty:
            raise InputError(f"the key {name!r} is missing")
    return kind(**arguments)


def check_version(path: object, found: object, newest: int) -> None:
    """Refuse a stored file whose format version is not from 1 to ``newest``."""
    if found not in range(1, newest + 1):
        raise FormatVersionError(str(path), found, newest)
