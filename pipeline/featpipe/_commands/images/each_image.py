"""Writing one new file for each image of a source."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from featcore import _files
from featcore._base import Hint, InputError, warn_of
from featpipe._base import abbreviate, log
from featpipe._commands.images.image_files import ClusterChoice, ImageFiles, ImageTasks, image_tasks
from featpipe._commands.images.targets import Target
from featpipe._commands.images.writers import OutputImage
from featpipe._data import StoredArray
from featpipe._storage import SourceState, blaming_changes, scratch_beside

ImageJob = Callable[[Callable[[], None], int], tuple[dict[str, Any], OutputImage]]
"""Writes one file, given a check that its source is unchanged, and threads. It says what it found and wrote."""

FirstLook = Callable[[ImageTasks, list[StoredArray]], None]
"""Examines all images on the workers, before any is written."""

_OF_VALUES = ("units", "channel names", "sample rate")
"""A map of codes or errors has no use for the first two, and its one row for each sample keeps the third."""


def still_to_write(
    images: ImageFiles, targets: dict[str, Target], skip_existing: bool
) -> tuple[ImageFiles, dict[str, Target]]:
    """Refuse to replace any file, or else leave out the images whose output exists."""
    if taken := [target.path for target in targets.values() if _files.kind_of(target.path)]:
        if not skip_existing:
            hint = Hint("skip_existing", "remove it or name a new output, or keep it with skip_existing")
            raise InputError(f"{abbreviate(taken)} would be replaced", hint=hint)
        images = replace(images, files=[file for file in images.files if not _files.kind_of(targets[file.path].path)])
        log.info("keeping the existing %s", abbreviate(taken))
    if taken := [path for file in images.files for path in targets[file.path].companions if _files.kind_of(path)]:
        raise InputError(f"{abbreviate(taken)} would be replaced", hint=Hint("output", "name a new output"))
    return images, targets


def write_each(
    stage: str,
    images: ImageFiles,
    targets: dict[str, Target],
    job_for: Callable[[StoredArray, Target], ImageJob],
    choice: ClusterChoice,
    extensions: dict[str, str],
    first: FirstLook | None = None,
) -> list[dict[str, Any]]:
    """Do each image's job, and return what each found. ``job_for`` sees every header before any work begins."""
    if not images.files:
        return []
    states = {file.path: SourceState.of(file.paths) for file in images.files}
    with (
        scratch_beside(targets[images.files[0].path].path) as seen,
        image_tasks(images, choice, extensions, [seen]) as tasks,
    ):
        for stored in (headers := tasks.headers()):
            if stored.name != stored.path:
                raise InputError(f"{stored.path} holds pictures of several sizes; save each in a file of its own")
        if first:
            for stored in headers:  # a refusal need not wait for the look
                job_for(stored, targets[stored.path])
            with blaming_changes(list(states.values())):
                first(tasks, headers)
        jobs = []
        for stored in (each for each in headers if each.path not in tasks.skipped):
            job = job_for(stored, target := targets[stored.path])
            jobs.append((stored, partial(_do, job, stored.path, states[stored.path], target)))
        done = list(tasks.each(stage, jobs))
    if lost := [(found["output"], parts) for found, parts in done if parts]:
        outputs, parts = [each for each, _ in lost], dict.fromkeys(part for _, each in lost for part in each)
        advice = "An output in the source's own format keeps all, but for the coordinates in a Zarr group."
        advice = advice if "coordinates" in parts else "Its own format keeps all (for OME-Zarr, as .ome.zarr)."
        warn_of([f"The format of {abbreviate(outputs)} cannot keep the source's {', '.join(parts)}. {advice}"])
    return [found for found, _ in done]


def _do(
    job: ImageJob, source: str, state: SourceState, target: Target, threads: int
) -> tuple[dict[str, Any], list[str]]:
    """Returns what the job found, and the parts of the source's geometry that the output lacks."""
    with blaming_changes([state]):
        found, written = job(state.check, threads)
        lost = [part for part in target.writer.lost(written) if not (written.is_map and part in _OF_VALUES)]
    return {"source": source, "output": target.path, **found}, lost
