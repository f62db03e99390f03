"""Copying a source's file to this machine, for a library that takes only a local path."""

import shutil

from featcore import _files


def copy_file(location: str, path: str) -> None:
    with _files.open_file(location, 2**23) as source, open(path, "wb") as target:
        shutil.copyfileobj(source, target, 2**23)
