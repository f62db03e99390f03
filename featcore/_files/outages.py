"""Telling a store that is away, or that denies access, from a file that is missing or damaged."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

from featcore._base import ErrorWithFields, InputError, StoreUnavailableError
from featcore._files.locations import is_url

_NETWORK_ERRORS = (
    "botocore.exceptions:BotoCoreError",
    "botocore.exceptions:ClientError",
    "botocore.parsers:ResponseParserError",
    "aiohttp:ClientError",
    "aiohttp.http_exceptions:HttpProcessingError",
    "paramiko:SSHException",
)
"""The base classes of what the S3, HTTP and SSH clients raise. They are optional, and raise nothing until imported."""

_LOGIN_ERRORS = ("paramiko:AuthenticationException", "paramiko:BadHostKeyException")

_DENIED = (400, 401, 403, 407, 451)
"""HTTP statuses. S3 answers an expired token with 400."""

_ABSENT = (404, 410, 416)
"""HTTP statuses: there is no such file, or it ends before the range that was asked for."""

_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)

_FAULTS_OF_THE_FILE = (*_NO_SUCH_FILE, errno.EINVAL, errno.EOVERFLOW, errno.EFBIG)
"""The last three are what seeking to an offset from a damaged header gives."""


class AccessDeniedError(ErrorWithFields, PermissionError):
    """Says that this user may not read ``location``. The file itself may be sound."""

    def __init__(self, location: str, reason: str) -> None:
        advice = "check the credentials, which may have expired" if is_url(location) else "check its permissions"
        super().__init__(f"access to {location} is denied ({reason}); {advice}")
        self.location = location


def as_outage(error: Exception, location: object) -> Exception:
    """Return a `StoreUnavailableError` if the network or a busy server caused the error, or else the error itself."""
    cause = _cause_among(error, _imported(_NETWORK_ERRORS))
    if cause is None or isinstance(error, InputError | AccessDeniedError):
        return error
    status = http_status(cause)
    if cause is not error and status and status < 500 and status not in (408, 429):  # such as a missing file
        return error
    return StoreUnavailableError(str(location), _words(cause))


def as_store_fault(error: Exception, location: object) -> Exception | None:
    """Say why a file could not be read, or return None if the file itself may be to blame.

    The fault is an `AccessDeniedError`, or a `StoreUnavailableError` of the network, the disk or this machine.
    """
    if isinstance(error, AccessDeniedError | StoreUnavailableError):
        return error
    if isinstance(error, InputError):
        return None
    if cause := _cause_among(error, _imported(_NETWORK_ERRORS)):
        if http_status(cause) in _ABSENT:
            return None
        if http_status(cause) in _DENIED or isinstance(cause, _imported(_LOGIN_ERRORS)):
            return AccessDeniedError(str(location), _words(cause))
        return StoreUnavailableError(str(location), _words(cause))
    for cause in _causes(error):
        number = cause.errno if isinstance(cause, OSError) and isinstance(cause.errno, int) else 0
        reason = os.strerror(number) if number > 0 else _words(cause)  # HDF5's own words run over several lines
        if isinstance(cause, PermissionError):
            return AccessDeniedError(str(location), reason)
        if isinstance(cause, ConnectionError | TimeoutError) or (number and number not in _FAULTS_OF_THE_FILE):
            return StoreUnavailableError(str(location), reason)
    return None


def _imported(names: tuple[str, ...]) -> tuple[type, ...]:
    return tuple(resolve_name(name) for name in names if name.partition(":")[0] in sys.modules)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it, since readers wrap what they meet."""
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _cause_among(error: Exception, kinds: tuple[type, ...]) -> BaseException | None:
    return next((cause for cause in _causes(error) if isinstance(cause, kinds)), None)


def _words(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def http_status(error: BaseException | None) -> int | None:
    """Return the HTTP status of an error from aiohttp or botocore."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)


@contextmanager
def reporting_outage(location: object = "the object store") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (fault := as_outage(error, location)) is error:
            raise
        raise fault from None


def as_fetch_fault(error: Exception, location: str) -> Exception | None:
    """Do as `as_store_fault`, for an error of a file system alone.

    That has not looked at the contents, so at a URL only the absence of the bytes is the file's own fault.
    """
    if (fault := as_store_fault(error, location)) or not is_url(location):
        return fault
    is_absent = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
    if is_absent or isinstance(error, InputError | MemoryError) or _cause_among(error, _imported(_NETWORK_ERRORS)):
        return None
    if isinstance(error, ValueError | TypeError | NotImplementedError):  # waiting would not mend it
        return InputError(f"{location} cannot be read: {_words(error)}", path=location)
    return StoreUnavailableError(location, _words(error))


@contextmanager
def fetching(location: str) -> Iterator[None]:
    """Raise the errors of a file system as `as_fetch_fault` gives them."""
    try:
        yield
    except Exception as error:
        if (fault := as_fetch_fault(error, location)) is None or fault is error:
            raise
        raise fault from None
