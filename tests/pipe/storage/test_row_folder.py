"""The folder of `write_rows`, on a disk and at URLs, under readers, other writers and faults."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe
from featcore import _files
from featpipe._data import find_source
from featpipe._run import pipeline
from featpipe._storage import list_files, lock, open_to_read
from featpipe._storage.row_folder import RowFolder
from stores import sftp_store

pytestmark = pytest.mark.slow

BLOCK = 8_192


def rows_of(value, count=3, width=2):
    return np.full((count, width), value, np.float32)


def seen(folder):
    """The first feature of the rows that a run would find now."""
    files = find_source([folder], False, "").files
    return np.concatenate([open_to_read(f"{file.path}/rows")[:, 0] for file in files]).tolist()


def leftovers(folder):
    parts = tuple(file.path.removeprefix(folder) for file in find_source([folder], False, "").files)
    return [file.name for file in list_files(folder) if not file.name.startswith((*parts, "/.featcore-writers/lock"))]


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "sftp":
        with sftp_store(tmp_path) as store:
            yield f"{store.url}/rows.zarr"
    else:
        base = {"disk": tmp_path.parent, "memory": "memory://rows"}.get(request.param)
        yield f"{base or request.getfixturevalue('bucket')}/{tmp_path.name}/rows.zarr"


@pytest.mark.parametrize("folder", ["disk", "s3", "sftp"], indirect=True)
@pytest.mark.parametrize("append", [True, False])
def test_a_reader_sees_nothing_of_a_write_that_is_under_way_or_fails(folder, append):
    def batches(fails):
        for _ in range(3):
            yield rows_of(2, BLOCK)
            assert seen(folder) == [1] * 3
        if fails:
            raise KeyboardInterrupt

    featpipe.write_rows(rows_of(1), folder)
    with pytest.raises(KeyboardInterrupt):
        featpipe.write_rows(batches(True), folder, append)
    assert (seen(folder), leftovers(folder)) == ([1] * 3, [])
    featpipe.write_rows(batches(False), folder, append)
    assert (seen(folder), leftovers(folder)) == ([1] * 3 * append + [2] * 3 * BLOCK, [])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("folder", ["disk", "memory"], indirect=True)
@pytest.mark.parametrize("append", [True, False])
def test_a_writer_that_dies_at_any_write_leaves_whole_rows_and_the_next_goes_on(folder, append, monkeypatch):
    old, new = [1] * 3 + [2] * 3, [1, 1, 1, 2, 2, 2] * append + [3] * 3

    def dying(act):
        def guarded(location, *more, **options):
            if not str(location).endswith("lock") and next(writes_left) <= 0:
                raise Killed
            return act(location, *more, **options)

        return guarded

    for n_allowed in itertools.count():
        featpipe.write_rows(rows_of(1), folder)
        featpipe.write_rows(rows_of(2), folder, append=True)
        writes_left, has_finished, found = itertools.count(n_allowed, -1), False, None
        with monkeypatch.context() as patch, suppress(Killed):
            for module, name in ((_files, "write_bytes"), (_files, "remove"), (os, "rename")):
                patch.setattr(module, name, dying(getattr(module, name)))
            has_finished = featpipe.write_rows(rows_of(3), folder, append)
        with suppress(fc.InputError):
            found = seen(folder)
        assert found in (old, new) or (found is None and not append)
        featpipe.write_rows(rows_of(4), folder, append=True)
        assert seen(folder) in ([*(found or new), 4, 4, 4], [*new, 4, 4, 4] * (not append))
        if has_finished:
            break
    assert n_allowed > 3 and found == new


def a_day_later(folder):
    """Look at the folder as a writer would, to whom all leases seem old."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lock, "_ABANDONED_SECONDS", 0)
        RowFolder(folder).parts()


def test_a_killed_writers_draft_is_cleared_away(folder):
    program = """if True:
        import os, sys, numpy as np, featpipe
        def batches():
            yield from np.ones((3, 8192, 2))
            os.kill(os.getpid(), 9)
        featpipe.write_rows(batches(), sys.argv[1], append=True)"""
    featpipe.write_rows(rows_of(1), folder)
    assert subprocess.run([sys.executable, "-c", program, folder]).returncode == -9
    assert seen(folder) == [1] * 3 and len(leftovers(folder)) > 3
    if _files.is_url(folder):
        a_day_later(folder)
    featpipe.write_rows(rows_of(2), folder, append=True)
    assert (seen(folder), leftovers(folder)) == ([1] * 3 + [2] * 3, [])


def test_a_stalled_writer_whose_draft_was_cleared_away_adds_nothing(bucket):
    def batches():
        yield rows_of(1, BLOCK)
        a_day_later(folder)
        featpipe.write_rows(rows_of(2), folder, append=True)
        yield rows_of(1, BLOCK)

    folder = f"{bucket}/stalled"
    with pytest.raises(featpipe.LockLostError):
        featpipe.write_rows(batches(), folder, append=True)
    assert (seen(folder), leftovers(folder)) == ([2] * 3, [])


def overlapping(folder, widths):
    """Append from several threads, all of which are halfway before any ends."""
    barrier = Barrier(len(widths), timeout=60)

    def batches(number):
        yield rows_of(number, BLOCK, widths[number])
        barrier.wait()
        yield rows_of(number, 5, widths[number])

    with ThreadPoolExecutor(len(widths)) as pool:
        done = [pool.submit(featpipe.write_rows, batches(number), folder, True) for number in range(len(widths))]
    return [each.exception() for each in done]


def test_appenders_at_once_lose_no_rows(folder):
    assert overlapping(folder, [2, 2, 2]) == [None] * 3
    runs = sorted((value, len(list(group))) for value, group in itertools.groupby(seen(folder)))
    assert (runs, leftovers(folder)) == ([(number, BLOCK + 5) for number in range(3)], [])


def test_of_two_first_appenders_with_unlike_widths_one_is_refused(folder):
    errors = overlapping(folder, [2, 3])
    assert "features, and these have" in str(errors[0] or errors[1])
    assert (seen(folder), leftovers(folder)) == ([errors.index(None)] * (BLOCK + 5), [])


def test_rows_that_are_appended_during_a_merge_are_kept(folder, monkeypatch):
    def appending_meanwhile(parts):
        yield from read_parts(parts)
        featpipe.write_rows(rows_of(3), folder, append=True)

    for value in (1, 2):
        featpipe.write_rows(rows_of(value), folder, append=True)
    read_parts = featpipe._commands.rows.read_parts
    monkeypatch.setattr("featpipe._commands.rows.read_parts", appending_meanwhile)
    featpipe.write_rows(folder, folder)
    assert seen(folder) == [1, 1, 1, 2, 2, 2, 3, 3, 3] and len(find_source([folder], False, "").files) == 2


def test_a_run_goes_on_through_an_append_and_the_next_takes_it(folder, run, rows, monkeypatch):
    def appending_first(*arguments):
        calls.append(featpipe.write_rows(rows[15_000:], folder, append=True))
        return learn(*arguments)

    featpipe.write_rows(rows[:15_000], folder)
    calls, learn = [], pipeline.learn
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "learn", appending_first)
        assert run(folder)["source"]["rows"] == 15_000 and len(calls) == 1
    assert run(folder)["model"] == run(rows, "plain")["model"]
    assert run(folder)["unchanged"]
    assert_array_equal(seen(folder), rows[:, 0])
