"""Telling a network or a server that is away from a file that is missing or damaged."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

from featcore._base import InputError, StoreUnavailableError

_NETWORK_ERRORS = (
    "botocore.exceptions:BotoCoreError",
    "botocore.exceptions:ClientError",
    "botocore.parsers:ResponseParserError",
    "aiohttp:ClientError",
    "aiohttp.http_exceptions:HttpProcessingError",
)
"""The base classes of what the S3 and HTTP clients raise. They are optional, and raise nothing until imported."""


def as_outage(error: Exception, location: object) -> Exception:
    """Return a `StoreUnavailableError` if the network or a busy server caused the error, or else the error itself."""
    kinds = tuple(resolve_name(name) for name in _NETWORK_ERRORS if name.partition(":")[0] in sys.modules)
    cause: BaseException | None = error
    while cause and not isinstance(cause, kinds):  # readers wrap what they meet
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    if cause is None or isinstance(error, InputError):
        return error
    status = http_status(cause)
    if cause is not error and status and status < 500 and status not in (408, 429):  # such as a missing file
        return error
    return StoreUnavailableError(str(location), " ".join(str(cause).split()))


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
