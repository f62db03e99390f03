"""Cutting a run file's patches and nothing more, so that several runs can share them."""

import os
from contextlib import ExitStack
from typing import Any

from distributed import Client

from featcore import _files
from featcore._base import InputError
from featcore._learners import takes_signals
from featpipe._cluster import check_workers, cluster
from featpipe._config import Settings, as_settings, learner_of, read_settings
from featpipe._data import PatchInput, load_in_stages
from featpipe._run import training_source
from featpipe._storage import (
    MODEL,
    PATCHES,
    STATE,
    blaming_changes,
    check_ours,
    check_output,
    check_store,
    is_dataset,
    move_store,
    output_lock,
    private_folder,
    scratch_beside,
    unchanged_meanwhile,
)
from featpipe._versions import Publisher


def write_patches(
    settings: Settings | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Extract the patches that a run would use, and write them as a Zarr dataset without training.

    Parameters
    ----------
    settings
        The path of a run file, or a `Settings`. It must have a ``[patches]`` section.
    output
        The dataset to write. The default is ``patches.zarr`` in the run's output folder.
    client, workers, scheduler
        Where the work runs. See `run`.

    Returns
    -------
    A dict with the dataset's ``path``, and the entries that a run's metrics would have under ``source``.
    """
    settings = as_settings(settings)
    if settings.patches is None:
        raise InputError("the run file has no [patches] section, so there is nothing to cut")
    if takes_signals(learner_of(settings)):
        raise InputError("the run file's learner is convolutional and reads whole signals, so there is nothing to cut")
    source = training_source(settings)[0]
    with blaming_changes([state := source.state()]):
        cutting = PatchInput.open(source, read_settings(settings), settings.patches, settings.seed)
    usual = _files.join(settings.output, PATCHES)
    target = usual if output is None else _files.absolute(output)
    if target != usual:
        check_store(target, is_dataset, "a dataset of patches")
    elif _files.kind_of(_files.join(settings.output, MODEL)):
        raise InputError(f"{settings.output} holds a model, whose codes go with its own patches; name another output")
    else:
        check_output(settings.output)
        check_ours(usual, is_dataset)
    with ExitStack() as stack:
        publisher = (
            Publisher(settings.output, stack.enter_context(output_lock(settings.output))) if target == usual else None
        )
        if publisher:
            publisher.recover()
        folder = stack.enter_context(
            private_folder(_files.join(settings.output, STATE), "") if publisher else scratch_beside(target)
        )
        unchecked = stack.enter_context(cluster(client, workers, scheduler))
        with unchanged_meanwhile(state):
            checked = check_workers(unchecked, [cutting.first_file, folder], source.extensions)
            dataset = load_in_stages(cutting, checked, _files.join(folder, PATCHES))
        if publisher:
            publisher.claim()
        move_store(_files.join(folder, PATCHES), target)
    return {"path": target, **dataset.summary}
