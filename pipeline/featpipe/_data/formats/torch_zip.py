"""Where a ``torch.save`` file, which is a zip, keeps its tensors' values."""

import struct
import zipfile
from collections.abc import Iterable
from typing import Any

from featcore import _files

_LOCAL_HEADER = struct.Struct("<26xHH")
"""Of a zip's member. The lengths of its name and of its padding come last."""


def storage_spans(path: str) -> list[tuple[int, int]] | None:
    """Return each storage's offset and size, in order. None unless the file holds them as they are in memory."""
    with _files.open_file(path, 2**16) as file:
        if file.read(2) != b"PK":  # as before PyTorch 1.6
            return None
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            is_swapped = any(
                archive.read(each) != b"little" for each in members if each.filename.endswith("/byteorder")
            )
        if is_swapped or any(each.compress_type != zipfile.ZIP_STORED for each in members):
            return None
        spans = []
        for each in members:
            if each.filename.split("/")[-2:-1] == ["data"] and each.filename.rpartition("/")[2].isdecimal():
                file.seek(each.header_offset)
                lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                spans += [(each.header_offset + _LOCAL_HEADER.size + sum(lengths), each.file_size)] * (
                    each.file_size > 0
                )
    return sorted(spans)


def offset_in_file(tensor: Any, every: Iterable[Any], spans: list[tuple[int, int]]) -> int | None:
    """Find where a mapped tensor's values begin, given ``every`` tensor in its file. None if that is not certain.

    PyTorch maps the file once, so the storages lie in memory exactly as they do in the file.
    """
    storages = {(each.untyped_storage().data_ptr(), each.untyped_storage().nbytes()) for each in every}
    mapped = sorted(each for each in storages if each[1])
    if not (spans and mapped and tensor.numel() and tensor.is_contiguous()) or tensor.is_neg():
        return None
    base = mapped[0][0] - spans[0][0]
    return tensor.data_ptr() - base if [(at - base, size) for at, size in mapped] == spans else None
