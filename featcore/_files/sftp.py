"""fsspec's SFTP file system, with what a run relies on: threads, atomic writes, and reconnecting."""

import os
import posixpath
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import infer_storage_options

_TIMEOUT = 60
"""Seconds of silence, after which the server counts as away."""

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link", 0: "file"}

_connecting = threading.Lock()


def sftp_filesystem(location: str) -> tuple[Any, str]:
    """Return this process's one connection to a URL's server, and the path there."""
    parts = infer_storage_options(location)
    login = {key: parts[key] for key in ("host", "port", "username") if key in parts}
    with _connecting:
        return _connection(os.getpid(), **login), parts["path"] or "/"


@cache
def _connection(process: int, **login: Any) -> "SharedSftp":
    return SharedSftp(**login)


class SharedSftp(SFTPFileSystem):
    """Lets one thread at a time use a connection, since paramiko would hand one thread the answers to another."""

    cachable = False

    def __init__(self, host: str, **options: Any) -> None:
        self._lock = threading.RLock()
        super().__init__(host, **{"timeout": _TIMEOUT, **options})

    def _connect(self) -> None:
        try:
            super()._connect()
        except BaseException:
            self.client.close()
            raise
        self.ftp.get_channel().settimeout(_TIMEOUT)

    @contextmanager
    def _session(self) -> Iterator[Any]:
        with self._lock:
            try:
                if self._is_lost:
                    self.client.close()
                    self._connect()
                yield self.ftp
            except (OSError, EOFError) as error:
                if not (self._is_lost or isinstance(error, EOFError | TimeoutError)):
                    raise
                self.client.close()
                raise ConnectionError(f"the connection to {self.host} was lost: {error}") from None

    @property
    def _is_lost(self) -> bool:
        channel = self.ftp.get_channel()
        return channel.closed or not channel.get_transport().is_active()

    @staticmethod
    def _decode_stat(about: Any, parent_path: str | None = None) -> dict[str, Any]:
        kind = _TYPES.get(stat.S_IFMT(about.st_mode), "other")
        return SFTPFileSystem._decode_stat(about, parent_path) | {"type": kind}

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        with self._session():
            return super().info(path)

    def ls(self, path: str, detail: bool = False, **options: Any) -> list[Any]:
        found = [self.info(path)]
        if found[0]["type"] == "directory":
            with self._session() as ftp:
                found = [self._decode_stat(about, path) for about in ftp.listdir_attr(path)]
        return found if detail else sorted(each["name"] for each in found)

    def find(self, path: str, *arguments: Any, **options: Any) -> Any:
        return super().find(path, *arguments, **{"on_error": _raise_unless_absent, **options})

    def exists(self, path: str, **options: Any) -> bool:
        """Say whether a path exists. fsspec would answer no in an outage."""
        with suppress(FileNotFoundError):
            return bool(self.info(path))
        return False

    def resolve(self, path: str) -> str:
        """Resolve the links in a path."""
        with self._session() as ftp:
            return ftp.normalize(path)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> AbstractBufferedFile:
        if mode != "rb":
            raise NotImplementedError("a file is written whole, with pipe_file or put_file")
        if (about := self.info(path))["type"] != "file":  # to open a named pipe would hang the server
            raise IsADirectoryError(f"{path} is not a regular file")
        return _SftpFile(self, path, size=about["size"], **options)

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with self._session() as ftp, ftp.open(path, "rb") as file:
            return b"".join(file.readv([(start, stop - start)]))

    def get_file(self, rpath: str, lpath: str, **options: Any) -> None:
        with self._session() as ftp:
            ftp.get(rpath, lpath)

    def pipe_file(self, path: str, value: bytes, **options: Any) -> None:
        with self._replacing(path) as (ftp, draft), ftp.open(draft, "wb") as file:
            file.write(value)

    def put_file(self, lpath: str, rpath: str, **options: Any) -> None:
        self.makedirs(posixpath.dirname(rpath))
        with self._replacing(rpath) as (ftp, draft):
            ftp.put(lpath, draft)

    @contextmanager
    def _replacing(self, path: str) -> Iterator[tuple[Any, str]]:
        folder, name = posixpath.split(path)
        with self._session() as ftp:
            yield ftp, (draft := f"{folder}/.{name}.{uuid.uuid4().hex}")
            ftp.posix_rename(draft, path)

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        if self.exists(path):
            return
        self.makedirs(posixpath.dirname(path.rstrip("/")))
        try:
            with self._session() as ftp:
                ftp.mkdir(path)
        except OSError:
            if not self.exists(path):  # another worker may have made it meanwhile
                raise

    def mv(self, old: str, new: str, **options: Any) -> None:
        with self._session() as ftp:
            ftp.posix_rename(old, new)

    def rm(self, path: str, recursive: bool = False, **options: Any) -> None:
        """Remove a file, or a folder with all that it holds. Links are not followed."""
        with self._session() as ftp:
            if not stat.S_ISDIR(ftp.lstat(path).st_mode):
                ftp.remove(path)
                return
        for inner in self.ls(path) if recursive else ():
            with suppress(FileNotFoundError):
                self.rm(inner, recursive)
        with self._session() as ftp:
            ftp.rmdir(path)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class _SftpFile(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.read_range(self.path, start, end) if start < (end := min(end, self.size)) else b""
