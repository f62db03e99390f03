"""``checksums.json``: what a version's files and stores held when it was published."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Self

from featcore import _files
from featcore._base import DamagedFileError, check_version
from featpipe._base import reporting_damage
from featpipe._storage import digest, list_files

FORMAT_VERSION = 1

CHECKSUMS = "checksums.json"


@dataclass(frozen=True)
class Checksums:
    """Holds each file's SHA-256, and for the ``codes`` and the ``patches``, a `listing_digest`."""

    files: dict[str, str]
    stores: dict[str, str]

    @classmethod
    def of(cls, files: dict[str, bytes], stores: dict[str, str]) -> Self:
        """Compute them from the files' contents and the stores' locations."""
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return cls(sums, {name: listing_digest(location) for name, location in stores.items()})

    @classmethod
    def load(cls, folder: str) -> Self:
        """Read a version's checksums. They are empty if it has none, and raise `DamagedFileError` if damaged."""
        if not _files.kind_of(file := _files.join(folder, CHECKSUMS)):
            return cls({}, {})
        with reporting_damage(file):
            stored = json.loads(_files.read_bytes(file))
            found = cls(stored["files"], stored["stores"])
            if stored["digest"] != digest(stored["format_version"], vars(found)):
                check_version(file, stored["format_version"], FORMAT_VERSION)
                raise DamagedFileError(file, "does not match its own digest")
        return found

    @classmethod
    def usable(cls, folder: str) -> Self:
        """Read a version's checksums, or return none if they are damaged, which says nothing of its other files."""
        try:
            return cls.load(folder)
        except DamagedFileError:
            return cls({}, {})

    def as_file(self) -> bytes:
        stored = {"format_version": FORMAT_VERSION, **vars(self), "digest": digest(FORMAT_VERSION, vars(self))}
        return f"{json.dumps(stored, indent=2)}\n".encode()

    def read_intact(self, folder: str, name: str) -> bytes | None:
        """Read a file of the version from this folder. Returns None if it is gone, or is known to be another."""
        if _files.kind_of(file := _files.join(folder, name)) != "file":
            return None
        with _files.reporting_outage(file):
            content = _files.read_bytes(file)
        return content if self.files.get(name) in (None, hashlib.sha256(content).hexdigest()) else None

    def matches_listing(self, name: str, store: str) -> bool:
        """Say whether a store still has all of its files, at their sizes, as far as that is known."""
        return name not in self.stores or self.stores[name] == listing_digest(store)


def listing_digest(store: str) -> str:
    """Digest the names and the sizes of a store's own files, and the text of its metadata, which has no checksum.

    It outlasts a copy, and shows a lost or a cut chunk.
    """
    sizes = [each[:2] for each in list_files(store) if re.search(r"/([0-9]+|zarr.json|files.json)$", each.name)]
    files = [file for name in ("zarr.json", "files.json") if _files.kind_of(file := _files.join(store, name)) == "file"]
    with _files.reporting_outage(store):
        return digest(sizes + [hashlib.sha256(_files.read_bytes(file)).hexdigest() for file in files])
