"""Putting a written image in its place, where it appears only when it is whole."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from featcore import _files
from featpipe._commands.images.writers import OutputImage, Sink, Writer
from featpipe._storage import check_new_file, move_store


@contextmanager
def sink(target: str, writer: Writer, image: OutputImage, check_source: Callable[[], None]) -> Iterator[Sink]:
    """Give an array that takes boxes of values. ``check_source`` comes last, since a writer may read the source too."""
    writer.check(target, image)
    with (_new_folder if writer.is_folder else new_file)(target) as draft:
        with writer.open(draft, image) as values:
            yield values
        check_source()


@contextmanager
def new_file(target: str, replace: bool = False) -> Iterator[str]:
    """Give a local path to write to, which becomes the target only when it is whole.

    Files that are written beside it go beside the target, and before it.
    """
    folder, name = os.path.split(target)
    _files.make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=".featcore-", dir=None if _files.is_url(target) else folder) as scratch:
        yield os.path.join(scratch, name)
        names = [*sorted(set(os.listdir(scratch)) - {name}), name]
        for each in names:
            check_new_file(_files.join(folder, each), replace)  # one may have come meanwhile
        for each in names:
            _files.put(os.path.join(scratch, each), _files.join(folder, each))


@contextmanager
def _new_folder(target: str) -> Iterator[str]:
    _files.make_folder(parent := os.path.dirname(target))
    try:
        yield (draft := _files.join(parent, f".featcore-{uuid.uuid4().hex}"))
        move_store(draft, target)
    finally:
        _files.remove(draft)
