"""Cutting a run file's patches and nothing more, so that several runs can share them."""

import os
from contextlib import ExitStack
from typing import Any

from distributed import Client

from featcore import _storage
from featcore._checks import InputError
from featcore._storage import join
from featpipe._cluster import check_workers, cluster
from featpipe._data import training_source
from featpipe._dataset import is_dataset
from featpipe._inputs import PatchInput
from featpipe._lock import held
from featpipe._output import (
    MODEL,
    PATCHES,
    STATE,
    check_output,
    check_store,
    check_stores,
    private_folder,
    replace_dataset,
    scratch_beside,
)
from featpipe._publisher import Publisher
from featpipe._settings import Settings


def write_patches(
    settings: Settings | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Write the patches that a run would cut, to the dataset ``output``, or to ``patches.zarr`` in the run's output.

    Returns the dataset's ``path``, and what the metrics would say under ``source``. The rest is as for `encode`.
    """
    settings = Settings._of(settings)
    if settings.patches is None:
        raise InputError("the run file has no [patches] section, so there is nothing to cut")
    cutting = PatchInput(training_source(settings)[0], settings._reading(), settings.patches, settings.seed)
    usual = join(settings.output, PATCHES)
    target = usual if output is None else _storage.absolute(output)
    if target != usual:
        check_store(target, is_dataset, "a dataset of patches")
    elif _storage.kind_of(join(settings.output, MODEL)):
        raise InputError(f"{settings.output} holds a model, whose codes go with its own patches; name another output")
    else:
        check_output(settings.output)
        check_stores(settings.output, cuts_patches=True)
    with ExitStack() as stack:
        publisher = Publisher(settings.output, stack.enter_context(held(settings.output))) if target == usual else None
        if publisher:
            publisher.recover()
        folder = stack.enter_context(
            private_folder(join(settings.output, STATE), "") if publisher else scratch_beside(target)
        )
        team = stack.enter_context(cluster(client, workers, scheduler))
        check_workers(team, [cutting.source.files[0].path, folder])
        cutting.survey_and_load(team, join(folder, PATCHES))
        if publisher:
            publisher.claim()
        replace_dataset(join(folder, PATCHES), target)
    return {"path": target, **cutting.found}
