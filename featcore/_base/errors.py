"""The errors and the warning that users see. Code acts on an error's type and fields, never on its words."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class ErrorWithFields(Exception):
    """Keeps its type and its fields when it is pickled on the way from a worker, whatever its constructor takes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_error, (type(self),), {**vars(self), "args": self.args}


def _blank_error(kind: type[Exception]) -> Exception:
    return kind.__new__(kind)


class Hint(NamedTuple):
    """Gives advice to change one setting. A command that has a flag for the setting words the advice with that flag."""

    setting: str  # an argument, or a key or a section of the run file
    text: str
    value: object = None  # to try, if there is a likely one


class InputError(ErrorWithFields, ValueError):
    """Raised when the data or a setting cannot be used. It is a ``ValueError``.

    Attributes
    ----------
    message : str
        The cause alone, without the location or any advice.
    path : str or None
        The file at fault, if it is known.
    section : str or None
        The run-file section at fault.
    hints : list
        Suggested settings. Each has a ``setting`` (its name), a ``text`` and possibly a ``value``.
    """

    def __init__(self, *args: object, path: str | None = None, hint: Hint | None = None) -> None:
        super().__init__(*args)
        self.message, self.path, self.context = str(self), path, ""
        self.section: str | None = None
        self.hints: list[Hint] = []
        if hint:
            add_hint(self, hint)


def add_context(error: InputError, prefix: str) -> None:
    """Put words before an error's message. It is changed in place, so that it keeps its type and its fields."""
    error.context = prefix + error.context
    error.args = (error_text(error),)


def add_hint(error: InputError, hint: Hint) -> None:
    """Put advice after an error's message, in place."""
    error.hints.append(hint)
    error.args = (error_text(error),)


@contextmanager
def withholding(*settings: str) -> Iterator[None]:
    """Take the advice to change these settings out of any refusal, since here it would be refused in turn."""
    try:
        yield
    except InputError as error:
        error.hints = [hint for hint in error.hints if hint.setting not in settings]
        error.args = (error_text(error),)
        raise


def error_text(error: InputError, word: Callable[[Hint], str] = lambda hint: hint.text) -> str:
    """Join an error's context, message and hints into one line. ``word`` gives the text of each hint."""
    return "; ".join([error.context + error.message, *map(word, error.hints)])


class DamagedFileError(InputError):
    """Raised when the file at ``path`` is truncated, corrupt or not in its format.

    ``reason`` is the part of the message after the file's name.
    """

    path: str

    def __init__(self, path: str, reason: str, *, hint: Hint | None = None) -> None:
        super().__init__(f"{path} {reason}", path=path, hint=hint)
        self.reason = reason


class FormatVersionError(InputError):
    """Raised when a newer featcore wrote the file at ``path``, in format ``version``. The file is not damaged."""

    def __init__(self, path: str, version: object, newest: int) -> None:
        message = f"{path} has format version {version}, and this featcore reads up to {newest}; upgrade it"
        super().__init__(message, path=path)
        self.version = version


class MissingEntryError(InputError):
    """Raised when no installed package registers the coder or learner ``name`` in the entry-point ``group``."""

    def __init__(self, group: str, name: str, known: Iterable[str]) -> None:
        super().__init__(
            f"method must be one of {', '.join(map(repr, known))}, not {name!r}; "
            f"if it comes from another package, install the one that has the entry {name!r} in {group}"
        )
        self.group, self.name = group, name


class StoreUnavailableError(ErrorWithFields, ConnectionError):
    """Raised when the server that holds ``location`` does not answer or is busy. The file itself may be intact."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"cannot reach {location}: {reason}")
        self.location = location


class FeatcoreWarning(UserWarning):
    """Warns that a result is probably not what you wanted, and says what to change."""


def warn_of(messages: Iterable[str | FeatcoreWarning | None]) -> None:
    """Warn of each message, from the line of the user's code that led here."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("featcore.", "sklearn.utils.")):
        level, frame = level + 1, frame.f_back
    for message in filter(None, messages):
        warnings.warn(FeatcoreWarning(message) if isinstance(message, str) else message, stacklevel=level)
