"""Stores on loopback whose faults a test chooses: a web server that also speaks a little S3, and an SFTP server."""

import os
import re
import socket
import threading
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec.config
import paramiko
import pytest
import s3fs

BROKEN_BODY = 200, "the connection closes in mid-answer"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        file, query = server.folder / unquote(url.path).lstrip("/"), parse_qs(url.query, keep_blank_values=True)
        server.n_requests += 1
        fault = server.fault if server.n_requests > server.n_good else None
        if fault and fault != BROKEN_BODY:
            return self.fail(*fault)
        if "list-type" in query:
            return self.answer(200, self.listing(file, query.get("prefix", [""])[0]))
        if not file.is_file():
            return self.fail(server.folder_status if file.is_dir() else server.absent_status, "NoSuchKey")
        content = file.read_bytes()
        headers = {"ETag": f'"{len(content)}"', "Last-Modified": formatdate(file.stat().st_mtime, usegmt=True)}
        if not (server.has_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")))):
            return self.answer(200, content, headers, fault)
        start, stop = int(asked[1]), min(int(asked[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return self.fail(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return self.answer(206, content[start:stop], headers, fault)

    do_HEAD = do_GET

    def listing(self, bucket, prefix):
        found = sorted((bucket / prefix).iterdir()) if (bucket / prefix).is_dir() else []
        entries = [
            f"<CommonPrefixes><Prefix>{prefix}{each.name}/</Prefix></CommonPrefixes>"
            if each.is_dir()
            else f"<Contents><Key>{prefix}{each.name}</Key><Size>{each.stat().st_size}</Size></Contents>"
            for each in found
        ]
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def fail(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def answer(self, status, content, headers=(), is_broken=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2] if is_broken else content)

    def log_message(self, *arguments):
        pass


class WebStore(ThreadingHTTPServer):
    """Serves a folder at ``url`` without listings, and its subfolders as S3 buckets."""

    folder_status, absent_status, has_ranges = 404, 404, True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.fail_with(None)

    def fail_with(self, fault, after=0):
        """Answer so many requests, and all later ones with a status and an S3 error code."""
        self.fault, self.n_good, self.n_requests = fault, after, 0


@contextmanager
def web_store(folder):
    with WebStore(folder) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "MAX_ATTEMPTS": "1"}
        for name, value in (variables | {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull}).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            s3fs.S3FileSystem.clear_instance_cache()


def _answering(method):
    def answer(self, *arguments):
        try:
            found = method(self, *arguments)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if found is None else found

    return answer


class _SftpFolder(paramiko.SFTPServerInterface):
    def __init__(self, login, store):
        super().__init__(login)
        self.store = store

    def local(self, path):
        return self.store.folder / path.lstrip("/")

    def canonicalize(self, path):
        return f"/{self.local(path).resolve().relative_to(self.store.folder.resolve())}"

    @_answering
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(self.local(path).stat())

    @_answering
    def lstat(self, path):
        return paramiko.SFTPAttributes.from_stat(self.local(path).lstat())

    @_answering
    def list_folder(self, path):
        return [paramiko.SFTPAttributes.from_stat(each.lstat(), each.name) for each in self.local(path).iterdir()]

    @_answering
    def open(self, path, flags, attributes):
        if path.endswith(self.store.denied):
            return paramiko.SFTP_PERMISSION_DENIED
        if path.endswith(self.store.fatal):
            self.store.drop_connections()
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = self.local(path).open("wb" if flags & os.O_WRONLY else "rb")
        return handle

    @_answering
    def remove(self, path):
        self.local(path).unlink()

    @_answering
    def posix_rename(self, old, new):
        self.local(old).replace(self.local(new))

    @_answering
    def mkdir(self, path, attributes):
        self.local(path).mkdir()

    @_answering
    def rmdir(self, path):
        self.local(path).rmdir()


class _Login(paramiko.ServerInterface):
    def check_auth_password(self, user, password):
        return paramiko.AUTH_SUCCESSFUL if (user, password) == ("ann", "test") else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, number):
        return paramiko.OPEN_SUCCEEDED


class SftpStore:
    """Serves a folder at ``url``. Names that end as in ``denied`` cannot be opened, and ``fatal`` ones end the link."""

    denied = fatal = ()

    def __init__(self, folder, listener):
        self.folder, self.url = folder, f"sftp://ann@127.0.0.1:{listener.getsockname()[1]}"
        self._listener, self._key, self._transports = listener, paramiko.ECDSAKey.generate(), []

    def serve(self):
        with suppress(OSError):
            while connection := self._listener.accept()[0]:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(self._key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _SftpFolder, self)
                transport.start_server(threading.Event(), _Login())

    def drop_connections(self):
        for transport in list(self._transports):  # not one that a client opens meanwhile
            transport.close()


@contextmanager
def sftp_store(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "sftp", {"password": "test", "look_for_keys": False, "allow_agent": False})
        threading.Thread(target=(store := SftpStore(folder, listener)).serve, daemon=True).start()
        try:
            yield store
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            store.drop_connections()
