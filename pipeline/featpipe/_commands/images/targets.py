"""Naming the output of each image file, and choosing its format."""

import os
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featpipe._commands.images.image_files import ImageFiles, PathOrUrl
from featpipe._commands.images.writers import WRITERS, Writer, writer_for
from featpipe._data import ZARR, SourceFile, reader_for
from featpipe._storage import check_place


class Target(NamedTuple):
    path: str
    writer: Writer
    companions: tuple[str, ...] = ()  # the other files that are written with it


def targets_of(images: ImageFiles, output: PathOrUrl, suffix: str | None) -> dict[str, Target]:
    """Name the output of each file of the source. A ``suffix`` replaces the names' own in a folder."""
    place, first = _files.absolute(output), images.files[0]
    has_format = bool(writer_for(place) or reader_for(place))
    # The folder of a lone series or record stands for it.
    is_one = images.is_one or (len(images.files) == 1 and bool(first.members) and has_format)
    has_suffix = os.path.splitext(place)[1] and not os.fspath(output).endswith("/")
    if is_one and has_suffix and (has_format or _files.kind_of(place) != "folder"):
        writer = _writer(place)
        if suffix and not place.lower().endswith(suffix.lower()):
            raise InputError(f"suffix is for a folder of outputs, and {place} names a file with another")
        check_place(os.path.dirname(place))
        targets = {first.path: _target(first, place, writer)}
        if first.members and targets[first.path].writer.name == "DICOM":
            raise InputError(f"{first.path} is one of a series of files, so the output is a folder, not {place}")
    else:
        if has_format and not _files.kind_of(place):
            raise InputError(f"the source is a folder or several files, so the output is a folder, not {place}")
        check_place(place)
        targets = {file.path: _within(place, images.name(file.path), file, suffix) for file in images.files}
    paths = {source: (target.path, *target.companions) for source, target in targets.items()}
    if twice := [
        path for path, count in Counter(path for each in paths.values() for path in each).items() if count > 1
    ]:
        raise InputError(f"two files of the source would both be written to {twice[0]}")
    if same := [path for path, target in targets.items() if _files.real(path) == _files.real(target.path)]:
        raise InputError(f"the output would replace its own input, {same[0]}; name another")
    return targets


def without_suffix(name: str) -> str:
    """Take the suffix off a name, with any ``.gz``. A UID's last number is none."""
    stem, suffix = os.path.splitext(name[: -len(".gz")] if name.lower().endswith(".gz") else name)
    return name if suffix[1:].isdigit() else stem


def _writer(name: str) -> Writer:
    if (writer := writer_for(name)) is None:
        raise InputError(f"{name} must be in a format that is written: {', '.join(each.name for each in WRITERS)}")
    return writer


def _within(folder: str, name: str, file: SourceFile, suffix: str | None) -> Target:
    """Give an output its input's name, with another suffix added if that format is not written by default."""
    assert file.reader is not None
    if suffix:
        name = f"{without_suffix(name)}.{suffix.lstrip('.')}"
    elif file.reader.name == "DICOM" and file.reader.gives_way:  # whose files may have no suffix
        return _target(file, _files.join(folder, name), _writer(".dcm"))
    elif file.reader == ZARR:
        name += ".zarr" * (not name.lower().endswith(".zarr"))
    elif not _is_written_back(file):
        name += ".npy"
    return _target(file, _files.join(folder, name), _writer(name))


def _is_written_back(file: SourceFile) -> bool:
    """Say whether a file's own format is its default. That of HDF5 and of other packages' formats is npy."""
    assert file.reader is not None
    if file.reader.name == "HDF5":
        with suppress(DamagedFileError, FileNotFoundError):  # which reading it reports
            return file.path.lower().endswith(".nc") and _files.read_bytes(file.path, 0, 3) == b"CDF"
        return False
    return writer_for(file.path) is not None and (file.reader.family != "arrays" or file.reader.name == "npy")


def _target(file: SourceFile, path: str, writer: Writer) -> Target:
    if writer.name == "WFDB":
        if not re.fullmatch(r"[-\w]+\.hea", os.path.basename(path), re.ASCII):
            raise InputError(f"{path} cannot name a WFDB record, which takes only letters, digits, - and _ before .hea")
        return Target(path, writer, (f"{without_suffix(path)}.dat",))
    names = map(os.path.basename, file.members if writer.name == "DICOM" else ())
    return Target(path, writer, tuple(_files.join(os.path.dirname(path), name) for name in names))
