"""Reading, writing, moving and removing, through fsspec.

Local paths take the standard library's way in what `load` calls, which then needs no import of fsspec, and where
its local file system lacks a guarantee that runs rely on: it drops broken links from listings, follows links when it
removes, and neither syncs nor moves atomically.
"""

import io
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal, cast

from featcore._base import DamagedFileError, InputError
from featcore._files.locations import is_url, is_web, join, real
from featcore._files.outages import AccessDeniedError, as_store_fault, fetching, reporting_outage
from featcore._files.watched_file import WatchedFile

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
"""A folder that holds one of these is a Zarr array or group."""

_SFTP = ("sftp://", "ssh://")

_SPECIAL = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket", stat.S_IFCHR: "a device", stat.S_IFBLK: "a device"}


def filesystem(location: str, **options: Any) -> tuple[Any, str]:
    """Return a location's fsspec file system, and its path there. Listings are not cached, since workers write too."""
    import fsspec  # it takes 50 ms, which a program that only loads a local model is spared

    if not is_url(location):  # not through url_to_fs, which would take "::" in a file's name for a chain
        return fsspec.filesystem("file"), location
    try:
        if location.startswith(_SFTP):
            from featcore._files.sftp import sftp_filesystem

            return sftp_filesystem(location)
        return fsspec.url_to_fs(location, use_listings_cache=False, **options)
    except ImportError as error:
        need = "the s3 extra: pip install '.[s3]'" if location.startswith("s3") else f"another package: {error}"
        raise InputError(f"{location} needs {need}") from None
    except ValueError as error:
        raise InputError(f"{location} cannot be opened: {error}") from None
    except Exception as error:  # some file systems connect at once
        raise as_store_fault(error, location) or error from None


def kind_of(location: str) -> Literal["file", "folder"] | None:
    """Say what is at a location. None means that nothing is: a store that cannot tell raises its fault."""
    if not is_url(location):
        mode = _mode_of(location)
        return None if mode is None else "folder" if stat.S_ISDIR(mode) else "file"
    try:
        about = _info(location)
    except AccessDeniedError:
        if not is_web_store(location):
            raise
        return "folder"
    if about is None:
        return "folder" if is_web_store(location) else None
    # A web server shows a folder as a page of links.
    return "folder" if about["type"] == "directory" or about.get("mimetype") == "text/html" else "file"


def _mode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mode
    except (OSError, ValueError) as error:
        if fault := as_store_fault(error, path):
            raise fault from None
        return None


def _info(url: str) -> dict[str, Any] | None:
    fs, path = filesystem(url)
    with suppress(FileNotFoundError, NotADirectoryError), fetching(url):
        return fs.info(path)
    return None


def is_web_store(url: str) -> bool:
    """Say whether a URL is a Zarr store on a web server, which may answer 403 or 404 for the folder itself."""
    for marker in ZARR_MARKERS if is_web(url) and not url.endswith(ZARR_MARKERS) else ():
        with suppress(AccessDeniedError):
            if (about := _info(join(url, marker))) and about.get("mimetype") != "text/html":
                return True
    return False


def denies_absent_files(store: str) -> bool:
    """Say whether a web server shows a store, but answers 403 for what it lacks, as a bucket without listings does."""
    try:
        if is_web(store):
            _info(join(store, "no-such-file"))
    except AccessDeniedError:
        return is_web_store(store)
    return False


def resolved(folder: str) -> str:
    """Resolve the links in a folder's location, on an SFTP server too."""
    if not folder.startswith(_SFTP):
        return real(folder)
    fs, path = filesystem(folder)
    with fetching(folder):
        return folder.removesuffix(path) + fs.resolve(path)


def children(folder: str) -> dict[str, bool]:
    """List the names in a folder, each with whether it is a folder itself."""
    if not is_url(folder):
        with fetching(folder), os.scandir(folder) as entries:
            return {
                each.name: kind_of(each.path) == "folder" if each.is_symlink() else each.is_dir() for each in entries
            }
    fs, path = filesystem(folder)
    with fetching(folder):
        found = {entry["name"].rstrip("/"): entry["type"] for entry in fs.ls(path, detail=True)}
    types = {name.rpartition("/")[2]: kind for name, kind in found.items() if name != path.rstrip("/")}
    return {
        name: kind_of(join(folder, name)) == "folder" if kind == "link" else kind == "directory"
        for name, kind in types.items()
    }


def refuse_special_file(location: str) -> None:
    """Refuse a named pipe, a socket or a device, since to open or to read one may never end."""
    if not is_url(location) and (what := _SPECIAL.get(stat.S_IFMT(_mode_of(location) or 0))):
        raise DamagedFileError(location, f"is {what}, and only regular files are read")


def open_file(location: str, ahead: int = 2**20, quiet: bool = False) -> IO[bytes]:
    """Open a `WatchedFile`, for a ``with`` block. Over a network, each read fetches so many bytes ``ahead``."""
    refuse_special_file(location)
    with fetching(location):
        file = _open_url(location, ahead) if is_url(location) else open(location, "rb")  # noqa: SIM115
    return cast(IO[bytes], WatchedFile(file, location, quiet))


def _open_url(url: str, ahead: int) -> IO[bytes]:
    fs, path = filesystem(url)
    file = fs.open(path, "rb", block_size=ahead, cache_type="readahead")
    if not is_web(url) or file.size:
        return file
    with file:  # a stream, which cannot seek
        if file.read(1):
            raise without_ranges(url)
    return io.BytesIO()


def without_ranges(url: str) -> InputError:
    return InputError(f"the server of {url} does not serve ranges of bytes; copy the data from there", path=url)


def read_bytes(location: str, start: int = 0, stop: int | None = None) -> bytes:
    """Read a whole file, or a range of it."""
    refuse_special_file(location)
    fs, path = filesystem(location)
    with fetching(location):
        return fs.cat_file(path, start=start or None, end=stop)


@contextmanager
def as_local(location: str) -> Iterator[str]:
    """Give a path on this machine, for a reader that takes nothing else."""
    if not is_url(location):
        with open_file(location):  # such a reader may not say why it cannot open a file
            yield location
        return
    fs, path = filesystem(location)
    with tempfile.NamedTemporaryFile(prefix="featcore-") as copy:
        with fetching(location):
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
