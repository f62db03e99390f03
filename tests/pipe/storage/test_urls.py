"""File systems other than the local one and S3."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec.config
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import featcore as fc
import featpipe
from featpipe._commands.init.run_file import suggest
from files import results_in, write_zarr
from samples import ROWS, WRITERS, values_in
from stores import sftp_store, web_store
from writers import ome


@pytest.mark.parametrize("protocol", ["memory", "local"])
def test_an_output_at_any_url(protocol, run, photos, client, tmp_path):
    keys = {"patches": {"size": 4, "count": 500}, "learner": {"method": "pca"}}
    local, url = run(photos, coder=None, **keys), f"{protocol}://{tmp_path}/remote"
    for _ in ("new", "replaced"):
        assert featpipe.run(featpipe.Settings(source=photos, output=url, **keys), client)["model"] == local["model"]
    assert (featpipe.read_codes(f"{url}/codes.zarr") != featpipe.read_codes(tmp_path / "out" / "codes.zarr")).nnz == 0
    assert len(featpipe.read_origins(f"{url}/patches.zarr").files) == 500


def test_a_folder_on_a_web_server(read, rows, tmp_path, monkeypatch):
    write_zarr(tmp_path / "site" / "a.zarr", rows[:1_500])
    write_zarr(tmp_path / "site" / "b.zarr", rows[1_500:3_000])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert_array_equal(read(f"http://127.0.0.1:{server.server_port}/site"), rows[:3_000])
        finally:
            server.shutdown()


VOLUME = np.random.default_rng(0).integers(1, 2**16, (4, 16, 16), np.uint16)


@pytest.fixture
def web(tmp_path):
    with web_store(tmp_path) as server:
        yield server


@pytest.mark.parametrize(
    ("version", "statuses"),
    [(2, (403, 404)), (3, (404, 404)), pytest.param(2, (403, 403), marks=pytest.mark.slow)],
    ids=str,
)
def test_ome_zarr_on_a_web_server_without_listings(version, statuses, web, cut, tmp_path):
    ome(tmp_path / "a.zarr", VOLUME, "zyx", version)
    web.folder_status, web.absent_status = statuses
    assert_array_equal(cut(f"{web.url}/a.zarr", size=8, stride=8), cut(tmp_path / "a.zarr", size=8, stride=8))
    assert_array_equal(values_in(f"{web.url}/a.zarr", array="labels/cells/0"), VOLUME // 2)
    assert "allow_missing_chunks" not in suggest(f"{web.url}/a.zarr")


@pytest.mark.slow
def test_a_run_on_a_store_whose_folder_is_forbidden(web, run, tmp_path):
    ome(tmp_path / "a.zarr", VOLUME, "zyx", 2)
    web.folder_status, keys = 403, {"patches": {"size": 4}, "learner": {"method": "pca"}, "coder": None}
    assert run(f"{web.url}/a.zarr", **keys)["model"] == run(tmp_path / "a.zarr", "local", **keys)["model"]


@pytest.mark.parametrize(
    ("inner", "attributes"),
    [
        ("0", {"": {"bioformats2raw.layout": 3}}),
        ("A/1/0", {"": {"plate": {"wells": [{"path": "A/1"}]}}, "A/1": {"well": {"images": [{"path": "0"}]}}}),
    ],
)
def test_an_ome_image_further_down(inner, attributes, web, tmp_path):
    for name, about in attributes.items():
        zarr.open_group(tmp_path / "a.zarr", path=name, zarr_format=2).attrs.update(about)
    ome(tmp_path / "a.zarr" / inner, VOLUME, "zyx", 2)
    assert_array_equal(values_in(f"{web.url}/a.zarr"), VOLUME)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_plain_group_without_listings_needs_a_name_or_consolidated_metadata(web, tmp_path):
    zarr.create_group(tmp_path / "a.zarr").create_array("deep/v", data=ROWS[:100])
    with pytest.raises(fc.InputError, match="lists no array in it; name its array"):
        values_in(f"{web.url}/a.zarr")
    assert_array_equal(values_in(f"{web.url}/a.zarr", array="deep/v"), ROWS[:100])
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    zarr.open_array(tmp_path / "a.zarr" / "deep" / "v", mode="r+").append(ROWS[100:])
    assert_array_equal(values_in(f"{web.url}/a.zarr"), ROWS)


@pytest.fixture
def sftp(tmp_path):
    with sftp_store(tmp_path) as server:
        yield server


@pytest.mark.slow
def test_every_format_is_read_over_sftp(sftp, tmp_path):
    names = "a.npy a.npz a.safetensors a.mat a.png a.tif a.wav a.flac a.csv a.csv.gz a.h5 a.parquet"
    for name in [*names.split(), "sharded.zarr", "group.zarr"]:
        WRITERS[name](tmp_path / name)
        assert_array_equal(values_in(f"{sftp.url}/{name}"), values_in(tmp_path / name))


def test_links_pipes_and_faults_over_sftp(sftp, read, tmp_path):
    (tmp_path / "in" / "first").mkdir(parents=True)
    np.save(tmp_path / "in" / "first" / "a.npy", ROWS)
    (tmp_path / "in" / "latest").symlink_to("first")
    os.mkfifo(tmp_path / "in" / "pipe.npy")
    with pytest.warns(fc.FeatcoreWarning, match="pipe.npy"):
        assert_array_equal(read(f"{sftp.url}/in", skip_unreadable=True), ROWS)
    url = f"{sftp.url}/in/latest/a.npy"
    sftp.denied = "a.npy"
    with pytest.raises(PermissionError, match=f"access to {url} is denied"):
        read(url, skip_unreadable=True)
    sftp.denied, sftp.fatal = (), "a.npy"
    with pytest.raises(fc.StoreUnavailableError, match=url):
        read(url, skip_unreadable=True)
    sftp.fatal = ()
    assert_array_equal(values_in(url), ROWS)


def test_a_refused_login_to_sftp(sftp, read):
    fsspec.config.conf["sftp"]["password"] = "wrong"
    with pytest.raises(PermissionError, match=r"is denied \(Authentication failed"):
        read(f"{sftp.url}/a.npy")


@pytest.mark.slow
def test_a_run_from_and_to_sftp_is_the_local_run(sftp, photos, client, tmp_path):
    def run(place, output, count):
        keys = {"patches": {"size": 4, "count": count}, "learner": {"method": "pca"}, "keep_versions": 1}
        return featpipe.run(featpipe.Settings(source=f"{place}/photos", output=f"{place}/{output}", **keys), client)

    for count in (400, 500):
        assert run(sftp.url, "runs/remote", count)["model"] == run(tmp_path, "local", count)["model"]
    assert results_in(tmp_path / "runs" / "remote") == results_in(tmp_path / "local")
    assert run(sftp.url, "runs/remote", 500)["unchanged"]
    assert fc.load(f"{sftp.url}/runs/remote").id == fc.load(tmp_path / "local").id
