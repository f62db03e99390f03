"""``featcore events``: a table of where a convolutional model's atoms occur."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from distributed import Client

from featcore import _files
from featcore._base import InputError, warn_of
from featcore._convolution import NO_EVENTS, UNFINISHED, EventFinder, Events
from featpipe._base import as_text
from featpipe._cluster import cluster, shown_stage
from featpipe._commands.images import new_file
from featpipe._commands.model_and_signals import ModelAndSignals
from featpipe._config import ReadOptions
from featpipe._scoring import SignalPart, coded_parts, signal_tasks
from featpipe._storage import check_new_file, scratch_beside, unchanged_meanwhile
from featpipe._versions import ModelOrPath, TrainedModel

if TYPE_CHECKING:
    import pyarrow as pa

_SUFFIXES = (".parquet", ".csv")

_GROUP_ROWS = 2**16


def events(
    model: ModelOrPath,
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    min_amplitude: float | None = None,
    replace: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Detect events in signal or image files with `ConvolutionalModel.events`, and write them as a table.

    Files are read as in the model's run.

    Parameters
    ----------
    model
        A convolutional model, given as for `encode`.
    source
        A file, a folder, a glob or a list of them.
    output
        The ``.parquet`` or ``.csv`` file to write. Its columns are ``file``, ``position``, ``time``, ``atom`` and
        ``amplitude``. ``position`` is the index of the atom's peak; with several axes it becomes ``position_0``,
        ``position_1`` and so on. ``time`` is in seconds, and is empty if the sample rate is unknown.
    min_amplitude
        As for `ConvolutionalModel.events`.
    replace
        Overwrite ``output`` if it exists. Otherwise it must be new.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    client, workers, scheduler
        Where the work runs. See `run`.

    Returns
    -------
    The number of events.
    """
    if (suffix := os.path.splitext(target := _files.absolute(output))[1].lower()) not in _SUFFIXES:
        raise InputError(f"{target} must end in {' or '.join(_SUFFIXES)}")
    check_new_file(target, replace)
    entries = [_files.absolute(each) for each in ([source] if isinstance(source, str | os.PathLike) else source)]
    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    given = ModelAndSignals.open(TrainedModel.open(model), entries, options)
    finder = EventFinder(given.model, min_amplitude)
    with (
        scratch_beside(target) as folder,
        cluster(client, workers, scheduler) as unchecked,
        new_file(target, replace) as path,
        unchanged_meanwhile(given.state),
    ):
        checked, signals, rate = given.load(unchecked, folder)
        tasks, depth = signal_tasks(given.model, signals, checked.n_tasks), max(len(each.extent) for each in signals)
        amounts = [sum(part.n_values for part in parts) for parts in tasks]
        with shown_stage(checked, "events") as context:
            context.progress.begin(sum(amounts), "samples")
            found = context.each("events", [partial(_find, parts) for parts in tasks], amounts, finder)
            tables = (_table(signals[number].image.name, each, depth, rate) for number, each in _converged(found))
            count = _write(path, suffix, tables)
    warn_of([None if count else NO_EVENTS])
    return count


def _find(parts: list[SignalPart], finder: EventFinder) -> list[tuple[int, Events, bool]]:
    return [
        (number, finder.as_events(coder, finder.in_tile(coder, tile)), tile.has_converged)
        for number, coder, tile in coded_parts(finder.model, parts)
    ]


def _converged(results: Iterable[list[tuple[int, Events, bool]]]) -> Iterator[tuple[int, Events]]:
    """Yield each tile's events with the number of its signal, and warn at the end if any did not converge."""
    all_have = True
    for number, found, has_converged in (each for result in results for each in result):
        all_have &= has_converged
        yield number, found
    warn_of([None if all_have else UNFINISHED])


def _table(name: str, found: Events, depth: int, rate: float | None) -> "pa.Table":
    import pyarrow as pa

    count, positions = len(found.atoms), np.pad(found.positions, [(0, 0), (depth - found.positions.shape[1], 0)])
    names = [f"position_{axis}" for axis in range(depth)] if depth > 1 else ["position"]
    columns: dict[str, Any] = {"file": pa.repeat(as_text(name), count), **dict(zip(names, positions.T, strict=True))}
    columns["time"] = positions[:, -1] / rate if rate else pa.nulls(count, pa.float64())
    return pa.table(columns | {"atom": found.atoms, "amplitude": found.amplitudes})


def _write(path: str, suffix: str, tables: Iterator["pa.Table"]) -> int:
    import pyarrow as pa
    from pyarrow import csv, parquet

    waiting = [next(tables)]
    count = n_waiting = len(waiting[0])
    with (parquet.ParquetWriter if suffix == ".parquet" else csv.CSVWriter)(path, waiting[0].schema) as writer:
        for table in tables:
            if n_waiting >= _GROUP_ROWS:
                writer.write_table(pa.concat_tables(waiting))
                waiting, n_waiting = [], 0
            waiting.append(table)
            count, n_waiting = count + len(table), n_waiting + len(table)
        writer.write_table(pa.concat_tables(waiting))
    return count
