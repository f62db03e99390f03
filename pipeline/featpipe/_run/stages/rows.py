"""The stage ``patches``, ``copying`` or ``checking``: make the source readable a block at a time."""

from collections.abc import Sequence
from dataclasses import replace

from featcore._base import warn_of
from featpipe._cluster import StageContext, installed_version, packages
from featpipe._data import Dataset, Input, PatchInput, Source
from featpipe._storage import PATCHES
from featpipe._versions import Version


def load_rows(context: StageContext, source: Input, key: str, published: Sequence[str]) -> Dataset:
    """Cut or copy the source into the stage's folder, if it needs that.

    Patches are marked with ``key``. Those that an earlier run cut for it may have moved to a ``published`` place.
    """
    if isinstance(source, PatchInput):
        return replace(source, key=key).load(context, context.path(PATCHES), published)
    return source.load(context, context.path("rows.zarr"))


def warn_of_lost_readers(context: StageContext, source: Source, current: Version | None) -> None:
    """Warn if files are passed over that the current version may have read, through a package that is now gone."""
    used = [name for name in current.packages if name not in packages()] if current and source.passed_over else []
    if lost := [name for name in used if installed_version(name) is None]:
        warn_of(
            [
                f"The current version was made with {' and '.join(lost)}, which is not installed, and files such as "
                f"{source.passed_over[0]} were passed over. If it reads them, install it and run again."
            ]
        )
