"""An outage or a denial is never taken for damage, whatever decoder it passes through."""

import builtins
import errno
import gc
import io
import itertools
import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe
from featcore._files.outages import AccessDeniedError
from featpipe._base.errors import as_damage
from featpipe._data import ZARR, read_box, read_headers, reader_for
from featpipe._resume import retries
from samples import ROWS, WRITERS, values_in
from stores import BROKEN_BODY, web_store

ONE_OF_EACH = ["a.wav", "a.flac", "a.npy", "a.npz", "a.safetensors", "a.mat", "a.png", "a.jpg", "a.csv", "a.csv.gz"]
ONE_OF_EACH += ["a.tif", "a.h5", "73.mat", "a.parquet", "sharded.zarr", "group.zarr"]

FAULTS = {
    (503, "ServiceUnavailable"): fc.StoreUnavailableError,
    (403, "AccessDenied"): AccessDeniedError,
    (400, "ExpiredToken"): AccessDeniedError,
}


@pytest.fixture(scope="module", autouse=True)
def without_garbage():
    """Some tests here fail on any error in a finalizer, so what other modules have left must go first."""
    with patch.object(sys, "unraisablehook"):
        gc.collect()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    (bucket := tmp_path_factory.mktemp("store") / "data").mkdir()
    for name in ONE_OF_EACH:
        WRITERS[name](bucket / name)
    with web_store(bucket.parent) as server:
        yield server


@pytest.fixture(autouse=True)
def mended(store):
    store.fail_with(None)


def requests_fail_in_turn(store, url, fault, kind, first, step):
    store.fail_with(None)
    whole = values_in(url)
    assert_array_equal(whole, values_in(store.folder / "data" / url.rpartition("/")[2]))
    for after in range(first, store.n_requests, step):
        store.fail_with(fault, after)
        try:
            assert_array_equal(values_in(url), whole)  # the request was not needed
        except kind as error:
            assert error.location.startswith(url) and "\n" not in str(error)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "a.wav")) for n in ONE_OF_EACH])
@pytest.mark.parametrize("protocol", ["s3", "http"])
def test_a_fault_of_any_request(protocol, name, store):
    url = f"s3://data/{name}" if protocol == "s3" else f"{store.url}/data/{name}"
    faults = FAULTS | {BROKEN_BODY: fc.StoreUnavailableError} if protocol == "http" else FAULTS
    for number, (fault, kind) in enumerate(faults.items()):  # a store takes so many requests that faults share them
        requests_fail_in_turn(store, url, fault, kind, *((number, len(faults)) if name.endswith(".zarr") else (0, 1)))


@pytest.mark.parametrize("fault", [*FAULTS, (401, "Unauthorized"), (429, "TooManyRequests")], ids=str)
def test_a_source_is_not_called_absent_or_skipped(fault, store, read):
    store.fail_with(fault)
    kind = fc.StoreUnavailableError if fault[0] in (429, 503) else PermissionError
    for url in ("s3://data/a.npy", f"{store.url}/data/a.npy"):
        with pytest.raises(kind, match=url):
            read(url, skip_unreadable=True)


@pytest.mark.slow
def test_a_run_waits_for_an_outage_and_skips_nothing(store, client, tmp_path, monkeypatch):
    def run(output):
        keys = {"patches": {"size": 8, "count": 500}, "learner": {"method": "pca"}, "skip_unreadable": True}
        return featpipe.run(featpipe.Settings(source="s3://data/a.wav", output=output, retry_minutes=1, **keys), client)

    def failing_once(*arguments, **options):
        if "start" in options and not pauses:
            store.fail_with((503, "ServiceUnavailable"))
        return read(*arguments, **options)

    pauses, read, clean = [], soundfile.read, run(tmp_path / "clean")
    monkeypatch.setattr(soundfile, "read", failing_once)
    monkeypatch.setattr(retries.log, "warning", lambda *words: pauses.append(store.fail_with(None)))
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    found = run(tmp_path / "out")
    assert (len(pauses), found["model"], found["source"]["skipped"]) == (1, clean["model"], [])


@pytest.mark.slow
def test_python_ends_cleanly_after_an_outage_inside_hdf5(store):
    program = """import h5py, sys; from featcore import _files
with _files.open_file(sys.argv[1]) as file: h5py.File(file)"""
    store.fail_with((503, "ServiceUnavailable"), after=1)
    done = subprocess.run([sys.executable, "-c", program, f"{store.url}/data/a.h5"], capture_output=True, text=True)
    assert done.returncode == 1 and "StoreUnavailableError" in done.stderr


@pytest.mark.parametrize("name", ["large.npz", "sharded.zarr"])
def test_a_server_without_ranges_is_no_damage(name, store, monkeypatch):
    monkeypatch.setattr(store, "has_ranges", False)
    np.savez(store.folder / "data" / "large.npz", np.tile(ROWS, (20, 1)))
    url = f"{store.url}/data/{name}"
    with pytest.raises(fc.InputError, match="range") as caught:
        (stored,) = read_headers(url, reader_for(url) or ZARR, featpipe.ReadOptions())
        read_box(stored, (slice(0, 10), slice(0, 6)))
    assert not isinstance(caught.value, fc.DamagedFileError)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if not name.endswith((".zarr", ".h5"))])
def test_a_disk_that_fails_in_any_read(name, store, monkeypatch):
    class Failing(io.FileIO):
        def readinto(self, buffer):
            if next(reads) >= n_good:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().readinto(buffer)

    def opened(file, *arguments, **options):
        return io.BufferedReader(Failing(file), 2**13) if file == path else real(file, *arguments, **options)

    path, real = str(store.folder / "data" / name), open
    monkeypatch.setattr(builtins, "open", opened)
    reads, n_good = itertools.count(), np.inf
    values_in(path)
    n_reads = next(reads)
    assert n_reads
    for n_good in range(n_reads):  # noqa: B007
        reads = itertools.count()
        with pytest.raises(fc.StoreUnavailableError, match="Input/output error"):
            values_in(path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, fc.StoreUnavailableError) for name in ("EIO", "ESTALE", "EMFILE", "ENFILE", "ENOTCONN", "EAGAIN")),
        *((name, AccessDeniedError) for name in ("EACCES", "EPERM")),
        *((name, fc.DamagedFileError) for name in ("ENOENT", "ELOOP", "EINVAL")),
    ],
)
def test_errors_of_the_system_even_when_a_reader_wraps_them(name, kind):
    error, wrapped = OSError(getattr(errno, name), "words"), ValueError("bad header")
    wrapped.__cause__ = error
    assert type(as_damage(error, "a")) is type(as_damage(wrapped, "a")) is kind
