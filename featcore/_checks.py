"""The error and the warning that users see, and the checks on settings that raise them."""

import difflib
import inspect
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

MAX_SQUARE = 16_384
"""The side of the largest covariance or atom-by-atom matrix that a learner keeps (2 GiB in float64)."""

TOO_LARGE = "the values are too large: their squares overflow float64. Divide them by a constant"


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the cause."""


class TooNew(InputError):
    """A later featcore wrote the file, so it must not be taken for a damaged one."""


class FeatcoreWarning(UserWarning):
    """The result is probably not what was wanted. The message says what to change."""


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
    """``kind(**arguments)``, for arguments that a person typed."""
    known = [name for name in inspect.signature(kind).parameters if name not in hidden]
    for key in arguments:
        if key not in known:
            raise InputError(unknown_key(key, known))
    return kind(**arguments)


def warn_of(messages: Iterable[str | FeatcoreWarning | None]) -> None:
    """Warn of each message, from the line of the user's code that led here."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("featcore.", "sklearn.utils.")):
        level, frame = level + 1, frame.f_back
    for message in filter(None, messages):
        warnings.warn(FeatcoreWarning(message) if isinstance(message, str) else message, stacklevel=level)


def check_version(path: object, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise TooNew(f"{path} has format version {found}, and this featcore reads up to {known}; upgrade it")
