"""File systems other than the local one and S3."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from numpy.testing import assert_array_equal

import featpipe
from files import write_zarr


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
