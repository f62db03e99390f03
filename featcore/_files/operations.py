"""Reading, writing, moving and removing, through fsspec.

Local paths take the standard library's way in what `load` calls, which then needs no import of fsspec, and where
its local file system lacks a guarantee that runs rely on: it drops broken links from listings, follows links when it
removes, and neither syncs nor moves atomically.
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

from featcore._base import InputError
from featcore._files.locations import is_url, join
from featcore._files.outages import reporting_outage


def filesystem(location: str, **options: Any) -> tuple[Any, str]:
    """Return a location's fsspec file system, and its path there. Listings are not cached, since workers write too."""
    import fsspec  # it takes 50 ms, which a program that only loads a local model is spared

    if not is_url(location):  # not through url_to_fs, which would take "::" in a file's name for a chain
        return fsspec.filesystem("file"), location
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False, **options)
    except ImportError as error:
        need = "the s3 extra: pip install '.[s3]'" if location.startswith("s3") else f"another package: {error}"
        raise InputError(f"{location} needs {need}") from None
    except ValueError as error:
        raise InputError(f"{location} cannot be opened: {error}") from None


def kind_of(location: str) -> Literal["file", "folder"] | None:
    if not is_url(location):
        return "folder" if os.path.isdir(location) else "file" if os.path.exists(location) else None
    fs, path = filesystem(location)
    try:
        with reporting_outage(location):
            about = fs.info(path)  # a web server shows a folder as a page of links
        return "folder" if about["type"] == "directory" or about.get("mimetype") == "text/html" else "file"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise PermissionError(f"access to {location} is denied ({error}); check the credentials") from None


def children(folder: str) -> dict[str, bool]:
    """List the names in a folder, each with whether it is a folder itself."""
    if not is_url(folder):
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    fs, path = filesystem(folder)
    with reporting_outage(folder):
        found = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in fs.ls(path, detail=True)}
    return {name.rpartition("/")[2]: is_folder for name, is_folder in found.items() if name != path.rstrip("/")}


def open_file(location: str, ahead: int = 2**20) -> IO[bytes]:
    """Open a file for reading. Over a network, each read fetches so many bytes ``ahead``."""
    if not is_url(location):
        return open(location, "rb")
    fs, path = filesystem(location)
    return fs.open(path, "rb", block_size=ahead, cache_type="readahead")


def read_bytes(location: str, start: int = 0, stop: int | None = None) -> bytes:
    """Read a whole file, or a range of it."""
    fs, path = filesystem(location)
    return fs.cat_file(path, start=start or None, end=stop)


@contextmanager
def as_local(location: str) -> Iterator[str]:
    """Give a path on this machine, for a reader that takes nothing else."""
    if not is_url(location):
        yield location
        return
    fs, path = filesystem(location)
    with tempfile.NamedTemporaryFile(prefix="featcore-") as copy:
        with reporting_outage(location):
            fs.get_file(path, copy.name)
        yield copy.name


def write_bytes(location: str, content: bytes | memoryview, durable: bool = False) -> None:
    """Write a file atomically. A reader finds the old file or the new one, whole. The folder must exist."""
    if is_url(location):
        fs, path = filesystem(location)
        with reporting_outage(location):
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
    """Remove what `write_bytes` left when its process was killed. Nothing may be writing there."""
    for name in () if is_url(folder) else children(folder):
        if re.fullmatch(r"\..+\.[0-9a-f]{32}", name):
            remove(join(folder, name))


def put(local: str, location: str) -> None:
    """Move a finished file into place."""
    if not is_url(location):
        os.replace(local, location)
        return
    fs, path = filesystem(location)
    with reporting_outage(location):
        fs.put_file(local, path)


def make_folder(location: str) -> None:
    """Make a folder and those above it. An object store needs no folders, and its buckets are not ours to make."""
    fs, path = filesystem(location)
    if not fs.async_impl:
        fs.makedirs(path, exist_ok=True)


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds. It need not exist."""
    with suppress(FileNotFoundError), reporting_outage(location):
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
    """Move a folder, to a name that is free. An object store copies it: there, a whole one has the file ``marker``."""
    if not is_url(source):
        os.rename(source, target)
        return
    (fs, old), new = filesystem(source), filesystem(target)[1]
    if not fs.async_impl:
        fs.mv(old, new, recursive=True)
        return
    with reporting_outage(target):
        if names := sorted({file.removeprefix(old) for file in fs.find(old)} - {f"/{marker}"}):
            fs.copy([old + name for name in names], [new + name for name in names], on_error="raise")
        fs.cp_file(join(old, marker), join(new, marker))
    remove(join(source, marker))
    remove(source)
