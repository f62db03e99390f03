"""An error's type and fields say what happened, wherever it was raised."""

import aiohttp
import pytest

import featcore as fc
import featpipe
from extensions import register
from featcore._base.errors import Hint
from featcore._files.outages import as_outage
from featpipe._base.errors import AmbiguousFileError, DamagedWorkError
from featpipe._cluster.worker_checks import check_workers
from featpipe._cluster.workers import Workers
from featpipe._storage.lock import output_lock
from files import flip_a_bit

ERRORS = [
    fc.InputError("no", path="a", hint=Hint("array", "name one", "x")),
    fc.DamagedFileError("a", "is cut short"),
    fc.FormatVersionError("a", 9, 2),
    fc.MissingEntryError("featcore.coders", "x", ["omp"]),
    fc.StoreUnavailableError("s3://a", "503"),
    featpipe.LockLostError("taken over", path="a"),
    featpipe.UnfitWorkerError("tcp://a", "has no featcore"),
    AmbiguousFileError("two arrays", "a", Hint("array", "name one"), {"array": "x"}),
    DamagedWorkError("a"),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_error_comes_back_from_a_worker_with_its_type_and_fields(error, client):
    def fail():
        raise error

    found = client.submit(fail, pure=False).exception()
    assert (type(found), str(found), vars(found)) == (type(error), str(error), vars(error))


def test_a_section_keeps_the_errors_type(run, rows, tmp_path):
    (damaged := tmp_path / "held.npy").write_bytes(b"nonsense")
    with pytest.raises(fc.DamagedFileError, match=r"^\[validation\] .*held.npy is damaged") as caught:
        run(rows, validation={"source": damaged})
    error = caught.value
    assert (error.section, error.path, error.args) == ("validation", str(damaged), (str(error),))
    assert [hint.setting for hint in error.hints] == ["skip_unreadable"]


def test_a_damaged_model_and_a_busy_output_have_their_paths(run, rows, tmp_path):
    run(rows[:500])
    flip_a_bit(file := tmp_path / "out" / "model.safetensors")
    with pytest.raises(fc.DamagedFileError) as damaged:
        fc.load(tmp_path / "out")
    with output_lock(str(file.parent)), pytest.raises(featpipe.OutputBusyError) as busy:
        run(rows)
    assert (damaged.value.path, busy.value.path) == (str(file), str(file.parent))


def test_an_outage_is_known_by_its_class_and_not_by_its_module():
    class Wrapped(aiohttp.ClientConnectionError):
        pass

    assert as_outage(Wrapped("reset"), "s3://a").location == "s3://a"
    impostor = type("Impostor", (Exception,), {"__module__": "aiohttp_extras"})()
    assert as_outage(impostor, "s3://a") is impostor


def test_a_cluster_without_an_extension_is_refused(client, tmp_path, monkeypatch):
    with pytest.raises(featpipe.UnfitWorkerError, match=r"has no mine, and this is mine 2\.0") as error:
        check_workers(Workers(client), [], {"mine": "2.0"})
    assert error.value.address == client.scheduler.address
    monkeypatch.syspath_prepend(register(tmp_path, "mine", {}, "2.0"))
    assert check_workers(Workers(client), [], {"mine": "2.0"}).count == 1
