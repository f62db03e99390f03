"""The stage ``patches``, ``copying`` or ``checking``: make the source readable a block at a time."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from featcore._base import warn_of
from featpipe._cluster import StageContext, installed_version, packages
from featpipe._data import Dataset, Input, PatchInput, Source
from featpipe._resume import SharedCopy, shared_copy
from featpipe._run.planning import RunPlan
from featpipe._storage import PATCHES, digest
from featpipe._versions import Version


def load_rows(context: StageContext, source: Input, key: str, published: Sequence[str]) -> Dataset:
    """Cut or copy the source into the stage's folder, if it needs that.

    Patches are marked with ``key``. Those that an earlier run cut for it may have moved to a ``published`` place.
    """
    if isinstance(source, PatchInput):
        return replace(source, key=key).load(context, context.path(PATCHES), published)
    return source.load(context, context.path("rows.zarr"))


def copy_to_share(plan: RunPlan, source: Input) -> AbstractContextManager[SharedCopy | None]:
    """Give the source's copy in the run file's folder ``copies``, if it names one and the source needs copying.

    It depends only on the files and on how they are read, not on the output. A fresh run makes a new one.
    """
    settings, (options, dtype) = plan.settings, source.reading
    if settings.copies is None or source.stage_name != "copying":
        return nullcontext()
    held_out = settings.validation and settings.validation.source  # which the source goes without
    which = digest(settings.source, held_out, vars(options), dtype.name, source.columns)
    salt = plan.digests.salt if plan.is_fresh else ""
    state = digest(plan.inputs.states.source.key, packages() | source.source.extensions, salt)
    return shared_copy(settings.copies, which, state)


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
