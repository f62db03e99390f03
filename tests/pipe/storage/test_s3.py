"""Runs from and to MinIO, a real S3 server, which these tests start on loopback."""

import logging
import os
import pickle
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
import s3fs
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featpipe._cluster.workers import Workers
from featpipe._commands.init.run_file import suggest
from featpipe._storage import lock
from featpipe._storage.conditional_file import ConditionalFile
from featpipe._versions.publisher import Publisher
from writers import SHARD_WRITERS, VOLUME_WRITERS


@pytest.fixture(scope="module")
def s3(bucket):
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.mark.slow
def test_a_run_from_and_to_s3_is_the_local_run_and_no_secret_leaves(s3, photos, client, tmp_path, monkeypatch, caplog):
    (photos / "README").touch()
    s3.put(str(photos), "data/my photos", recursive=True)
    tasks, submit = [], Workers.submit

    def watched(self, name, calls):
        tasks.append(pickle.dumps(calls))
        return submit(self, name, calls)

    def run(source, output, seed=0):
        sections = {"patches": {"size": 4, "count": 9_000}, "validation": {"files": 0.25}, "whitening": {}}
        learning = {"learner": {"max_epochs": 1}, "coder": {"method": "omp", "n_nonzero": 2}}
        return featpipe.run(featpipe.Settings(source=source, output=output, seed=seed, **sections, **learning), client)

    monkeypatch.setattr(Workers, "submit", watched)
    caplog.set_level(logging.INFO)
    run("s3://data/my photos/*.*", "s3://data/runs/a", seed=1)
    remote, local = run("s3://data/my photos/", "s3://data/runs/a/"), run(photos, tmp_path / "out")
    assert s3.cat("data/runs/a/model.safetensors") == (tmp_path / "out" / "model.safetensors").read_bytes()
    assert fc.load("s3://data/runs/a").id == remote["model"]
    assert remote["source"] == local["source"]
    codes = featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray()
    assert_array_equal(featpipe.read_codes("s3://data/runs/a/codes.zarr").toarray(), codes)
    assert featpipe.read_origins("s3://data/runs/a/patches.zarr").files[0] == "s3://data/my photos/a1.png"
    assert not s3.exists("data/runs/a/.featcore/lease")
    assert len(s3.ls("data/runs/a/codes.zarr")) == 3  # its index, and the codes of two versions
    assert run("s3://data/my photos/", "s3://data/runs/a")["unchanged"]

    featpipe.encode("s3://data/runs/a", "s3://data/runs/a/patches.zarr", "s3://data/new.zarr", client)
    assert_array_equal(featpipe.read_codes("s3://data/new.zarr").toarray(), codes)
    seen = b"".join([*tasks, *s3.cat("data/runs/a", recursive=True, on_error="omit").values(), caplog.text.encode()])
    assert b"s3://data/my photos/a1.png" in seen
    assert not any(os.environb[name] in seen for name in (b"AWS_ACCESS_KEY_ID", b"AWS_SECRET_ACCESS_KEY"))


@pytest.mark.slow
def test_every_format_is_read_from_s3(s3, read, cut, tmp_path):
    r = np.random.default_rng(0)
    rows, volume = r.integers(-99, 99, (13, 4, 6)).astype(np.float32), r.integers(1, 2**16, (9, 20, 35), np.uint16)
    for folder in ("rows", "volumes"):
        (tmp_path / folder).mkdir()
    for number, (suffix, write) in enumerate(SHARD_WRITERS.items()):
        write(tmp_path / "rows" / f"{number}.{suffix}", rows[number])
    names = ["strips.tif", "imagej.tif", "fortran.npy", "a.npz", "ome5.zarr", "sharded.zarr", "chunks.HDF5", "v5.mat"]
    for name in names:
        VOLUME_WRITERS[name](tmp_path / "volumes" / name, volume)
    soundfile.write(tmp_path / "a.flac", volume.ravel().view(np.int16), 8000)
    s3.put(str(tmp_path), "data/formats", recursive=True)
    assert_array_equal(read("s3://data/formats/rows"), rows.reshape(-1, 6))
    keys = {"size": [3, 4, 5], "stride": 3}
    found = cut([f"s3://data/formats/volumes/{name}" for name in names], **keys)
    assert_array_equal(found, np.tile(cut(tmp_path / "volumes" / "v5.mat", **keys), (len(names), 1)))
    assert_array_equal(
        cut("s3://data/formats/a.flac", size=30, stride=30).ravel() * 32768, volume.ravel().view(np.int16)
    )
    assert 'source = "s3://data/formats/rows"' in suggest("s3://data/formats/rows")


@pytest.mark.slow
def test_faults_of_the_store_are_named(s3, rows, tmp_path, client):
    def run(source, output):
        return featpipe.run(featpipe.Settings(source=source, output=output), client)

    np.save(tmp_path / "a.npy", rows * np.nan)
    s3.pipe("data/theirs/model.safetensors", b"mine")
    before = s3.find("data")
    for source, output, message in [
        ("s3://data/absent", tmp_path / "out", "s3://data/absent does not exist"),
        (tmp_path / "a.npy", "s3://no-bucket/out", "cannot write to s3://no-bucket/out: .*bucket does not exist"),
        (tmp_path / "a.npy", "s3://data/theirs", "holds files that no run there wrote"),
        (tmp_path / "a.npy", "s3://data/new", "has NaN"),
    ]:
        with pytest.raises(fc.InputError, match=message):
            run(source, output)
    assert s3.find("data") == before

    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    command = [sys.executable, "-m", "featflows", "init", "s3://data/theirs"]
    done = subprocess.run(command, env=wrong, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "access to s3://data/theirs is denied" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    "url",
    ["s3://KEY:hunter2@data/a", "s3://KEY:hun/ter2@data/a", "https://hunter2@127.0.0.1/a", "s3://a/b?sig=hunter2"],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(url):
    for call in (
        lambda: featpipe.Settings(source=["a", url], output="b"),
        lambda: featpipe.Settings(source="a", output=[url]),
        lambda: featpipe.Settings(source="a", output="b", learner={"init": url}),
        lambda: featpipe.read_codes(url),
        lambda: fc.load(url),
        lambda: suggest(url),
    ):
        with pytest.raises(fc.InputError, match="put credentials in the environment") as error:
            call()
        assert "ter2" not in str(error.value)


def test_images_are_denoised_and_pooled_from_and_to_s3(s3, photos, client, tmp_path):
    s3.put(str(photos), "data/noisy", recursive=True)
    featpipe.denoise("s3://data/noisy", "s3://data/clean", 5, "dct", client=client)
    featpipe.denoise(photos, tmp_path / "clean", 5, "dct", client=client)
    assert len(s3.find("data/clean")) == 4
    assert s3.cat("data/clean/a1.png") == (tmp_path / "clean" / "a1.png").read_bytes()
    featpipe.denoise("s3://data/noisy/a1.png", "s3://data/one.zarr", 5, "dct")
    model = fc.Model(np.eye(16), fc.OMP(2))
    for name in ("one.zarr", "clean/a1.png"):
        featpipe.features(model, f"s3://data/{name}", f"s3://data/pooled/{name[:3]}.npz")
    first, second = (np.load(s3.open(f"data/pooled/{name}.npz"))["features"] for name in ("one", "cle"))
    assert_allclose(first, second)


@pytest.mark.slow
def test_a_lease_is_renewed_while_its_run_lives_and_taken_once_it_is_dead(s3, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 5.0)  # longer than a busy machine stalls
    with lock.output_lock("s3://data/leased"):
        time.sleep(5.5)
        with pytest.raises(lock.OutputBusyError, match="another run is writing"), lock.output_lock("s3://data/leased"):
            pass
    (stalled := lock._Lease("s3://data/leased")).take()
    with lock.output_lock("s3://data/leased") as check:
        with pytest.raises(lock.OutputBusyError, match=r"another run took .* over"):
            stalled.check()
        check()


@pytest.mark.slow
def test_a_run_that_has_lost_its_lease_unawares_still_cannot_publish(s3, rows, client, tmp_path, monkeypatch):
    def run(count):
        learner = {"method": "pca", "n_components": count}
        return featpipe.run(
            featpipe.Settings(source=tmp_path / "a.npy", output="s3://data/raced", learner=learner), client
        )

    def overtaken(self, *arguments):
        monkeypatch.setattr(Publisher, "publish", publish)
        run(3)
        publish(self, *arguments)

    np.save(tmp_path / "a.npy", rows)
    publish = Publisher.publish
    run(1)
    monkeypatch.setattr("featpipe._run.attempts.output_lock", lambda output: nullcontext(lambda: None))
    monkeypatch.setattr(Publisher, "publish", overtaken)
    with pytest.raises(fc.InputError, match="another run has written"):
        run(2)
    assert len(fc.load("s3://data/raced").atoms) == featpipe.read_codes("s3://data/raced/codes.zarr").shape[1] == 3
    with pytest.raises(fc.InputError, match="another run has written"):
        ConditionalFile("s3://data/raced/model.safetensors").write(b"")
