"""Joining a Dask scheduler, over TLS if its address says so."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security
from distributed.comm.core import CommClosedError, FatalCommClosedError

from featcore import _files
from featcore._base import InputError

TLS_VARIABLE = "FEATCORE_TLS"
"""Names a folder of certificates. Without it, Dask's own configuration applies."""

_TLS_FILES = {"tls_ca_file": "ca.crt", "tls_client_cert": "tls.crt", "tls_client_key": "tls.key"}
"""As a Kubernetes secret names them."""

_CONNECT_SECONDS = 10


def join_scheduler(address: str) -> Client:
    _files.refuse_secret(address)
    security = _security(address)
    try:
        with reporting_cut_handshakes():
            return _JoinedClient(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    except OSError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError | FatalCommClosedError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            raise InputError(
                f"the scheduler at {address} and this machine do not accept each other's certificates: {cause}"
            ) from None
        hint = (
            ""
            if isinstance(error.__cause__, ConnectionRefusedError) or is_cut_handshake(error.__cause__)
            else "; does it need tls://, or other certificates?"
        )
        raise ConnectionError(f"cannot reach a Dask scheduler at {address}: {error}{hint}") from None


def is_cut_handshake(error: object) -> bool:
    """Recognise the `ValueError` that Tornado raises if a peer hangs up just before TLS starts."""
    return isinstance(error, ValueError) and "IOStream is not idle" in str(error)


@contextmanager
def reporting_cut_handshakes() -> Iterator[None]:
    """Raise a cut TLS handshake as the closed connection that it is."""
    try:
        yield
    except ValueError as error:
        if not is_cut_handshake(error):
            raise
        raise CommClosedError("the connection closed before the TLS handshake") from error


class _JoinedClient(Client):
    """Closes even if a cut TLS handshake ended its reconnecting. Dask would raise that error again at each close."""

    def close(self, *arguments: Any, **options: Any) -> None:
        with suppress(CommClosedError), reporting_cut_handshakes():
            super().close(*arguments, **options)
        self.status = "closed"


def _security(address: str) -> Security:
    if not (folder := os.environ.get(TLS_VARIABLE)):
        if address.startswith("tls://") and not Security().get_tls_config_for_role("client")["cert"]:
            raise InputError(
                f"{address} takes no client without a certificate; name their folder with --tls or {TLS_VARIABLE}"
            )
        return Security()
    if not address.startswith("tls://"):
        raise InputError(
            f"certificates are given, so the scheduler's address must start with tls://, and {address} does not"
        )
    files = {key: Path(folder).expanduser() / name for key, name in _TLS_FILES.items()}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise InputError(f"the folder of certificates {folder} lacks {' and '.join(missing)}")
    security = Security(require_encryption=True, **{key: str(file) for key, file in files.items()})
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(f"the certificates in {folder} cannot be used: {error}") from None
    return security
