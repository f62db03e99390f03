"""Files and folders, by a local path or an fsspec URL.

A location is plain text and never holds a secret, so it may go into a task, a log or a stored file.
Each machine finds its own credentials, where its file system's library looks for them.
"""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

from featcore._checks import InputError

_SECRET = re.compile(r"://[^/@]*:(?!\d*(/|$)).*@|^https?://[^/]*@|://.*\?.*=", re.IGNORECASE)
"""A password, a token in a user name's place, or a query, such as a signed URL has."""

_NETWORK_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")


def is_url(location: str) -> bool:
    return "://" in location


def refuse_secret(text: str) -> None:
    if _SECRET.search(text):
        raise InputError(
            "a URL with a password, a token or a query is refused, since logs and tasks would hold it; give the plain "
            "URL, and put credentials in the environment (for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
        )


def absolute(location: str | os.PathLike[str], folder: Path = Path()) -> str:
    """What a user typed, as a location that means the same to every worker."""
    text = os.fspath(location).removeprefix("file://")
    refuse_secret(text)
    if any(character < " " for character in text):
        raise InputError(f"the path {text!r} holds a control character; write paths with / or in single quotes")
    if is_url(text):
        if "::" in text.split("://")[0] or text.count("://") > 1:
            raise InputError(f"{text} chains several file systems; give one plain URL")
        return text.rstrip("/")
    path = (folder / os.path.expanduser(text)).absolute()
    return str(path.resolve() if ".." in path.parts else path)  # after a link, ".." is not the folder before it


def real(location: str) -> str:
    """With no links in it."""
    return location if is_url(location) else os.path.realpath(location)


def join(folder: str, *names: object) -> str:
    return "/".join([folder.rstrip("/"), *map(str, names)])


def filesystem(url: str, **options: Any) -> tuple[Any, str]:
    """It remembers no listings, because workers write where the driver looks."""
    import fsspec

    try:
        return fsspec.url_to_fs(url, use_listings_cache=False, **options)
    except ImportError as error:
        need = "the s3 extra: pip install '.[s3]'" if url.startswith("s3") else f"another package: {error}"
        raise InputError(f"{url} needs {need}") from None
    except ValueError as error:
        raise InputError(f"{url} cannot be opened: {error}") from None


def as_network_fault(error: Exception, location: object) -> Exception:
    """A network's or a busy server's fault, which is no fault of the file's, becomes one short `ConnectionError`."""
    cause: BaseException | None = error
    while cause and not type(cause).__module__.startswith(_NETWORK_LIBRARIES):  # readers wrap what they meet
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    if cause is None or isinstance(error, InputError):
        return error
    status = http_status(cause)
    if cause is not error and status and status < 500 and status not in (408, 429):  # such as a missing file
        return error
    return ConnectionError(f"cannot reach {location}: {' '.join(str(cause).split())}")


def http_status(error: BaseException | None) -> int | None:
    """Of an error from aiohttp or botocore."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)


@contextmanager
def reaching(location: object = "the object store") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (fault := as_network_fault(error, location)) is error:
            raise
        raise fault from None


def kind_of(location: str) -> Literal["file", "folder"] | None:
    if not is_url(location):
        return "folder" if os.path.isdir(location) else "file" if os.path.exists(location) else None
    fs, path = filesystem(location)
    try:
        with reaching(location):
            about = fs.info(path)  # a web server shows a folder as a page of links
        return "folder" if about["type"] == "directory" or about.get("mimetype") == "text/html" else "file"
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise PermissionError(f"access to {location} is denied ({error}); check the credentials") from None


def children(folder: str) -> dict[str, bool]:
    """The names in a folder, each with whether it is a folder itself."""
    if not is_url(folder):
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    fs, path = filesystem(folder)
    with reaching(folder):
        found = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in fs.ls(path, detail=True)}
    return {name.rpartition("/")[2]: is_folder for name, is_folder in found.items() if name != path.rstrip("/")}


def open_file(location: str, ahead: int = 2**20) -> IO[bytes]:
    """Over a network, each read fetches so many bytes ``ahead``."""
    if not is_url(location):
        return open(location, "rb")
    fs, path = filesystem(location)
    return fs.open(path, "rb", block_size=ahead, cache_type="readahead")


def read_bytes(location: str, start: int = 0, stop: int | None = None) -> bytes:
    """A whole file, or a range of under 2 GiB."""
    if is_url(location):
        fs, path = filesystem(location)
        return fs.cat_file(path, start=start or None, end=stop)
    with open(location, "rb", buffering=0) as file:
        return file.read() if stop is None else os.pread(file.fileno(), stop - start, start)


@contextmanager
def as_local(location: str) -> Iterator[str]:
    """A path on this machine, for a reader that takes nothing else."""
    if not is_url(location):
        yield location
        return
    fs, path = filesystem(location)
    with tempfile.NamedTemporaryFile(prefix="featcore-") as copy:
        with reaching(location):
            fs.get_file(path, copy.name)
        yield copy.name


def write_bytes(location: str, content: bytes | memoryview, durable: bool = False) -> None:
    """A reader finds the old file or the new one, whole. The folder must exist."""
    if is_url(location):
        fs, path = filesystem(location)
        with reaching(location):
            fs.pipe_file(path, bytes(content))
        return
    draft = Path(location).with_name(f".{os.path.basename(location)}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(location)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: str) -> None:
    """What `write_bytes` left when its process was killed. Nothing may be writing there."""
    for name in () if is_url(folder) else children(folder):
        if re.fullmatch(r"\..+\.[0-9a-f]{32}", name):
            remove(join(folder, name))


def put(local: str, location: str) -> None:
    """Move a finished file into place."""
    if not is_url(location):
        os.replace(local, location)
        return
    fs, path = filesystem(location)
    with reaching(location):
        fs.put_file(local, path)


def make_folder(location: str) -> None:
    """An object store needs no folders, and its buckets are not ours to make."""
    if not is_url(location):
        os.makedirs(location, exist_ok=True)
    elif not (found := filesystem(location))[0].async_impl:
        found[0].makedirs(found[1], exist_ok=True)


def remove(location: str) -> None:
    """A file, or a folder with all that it holds. It need not exist."""
    with suppress(FileNotFoundError), reaching(location):
        if is_url(location):
            fs, path = filesystem(location)
            if not fs.async_impl:
                fs.rm(path, recursive=True)
            elif files := fs.find(path):
                fs.rm(files)
        elif os.path.isdir(location) and not os.path.islink(location):
            shutil.rmtree(location, ignore_errors=True)
        else:
            os.unlink(location)


def move(source: str, target: str, marker: str) -> None:
    """A folder, to a name that is free. An object store copies it: there, a whole one has the file ``marker``."""
    if not is_url(source):
        os.rename(source, target)
        return
    (fs, old), new = filesystem(source), filesystem(target)[1]
    if not fs.async_impl:
        fs.mv(old, new, recursive=True)
        return
    with reaching(target):
        if names := sorted({file.removeprefix(old) for file in fs.find(old)} - {f"/{marker}"}):
            fs.copy([old + name for name in names], [new + name for name in names], on_error="raise")
        fs.cp_file(join(old, marker), join(new, marker))
    remove(join(source, marker))
    remove(source)
