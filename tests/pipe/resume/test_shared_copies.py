"""Runs that share their copy of a source, through the run file's ``copies``."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import featcore as fc
import featpipe
from featpipe._data.inputs import rows as row_input
from featpipe._data.rows import copying
from featpipe._resume import shared_copies, shared_copy
from featpipe._run import pipeline
from files import flip_a_bit

A, B, OLD, NEW = (letter * 16 for letter in "abcd")


def copies_in(folder):
    return sorted(folder.glob("rows-*"))


def test_a_copy_goes_once_its_source_has_changed_and_nobody_reads_it(tmp_path):
    (tmp_path / "rows-of-mine").mkdir()
    with shared_copy(str(tmp_path), B, OLD) as other, shared_copy(str(tmp_path), A, OLD) as old:
        with shared_copy(str(tmp_path), A, NEW) as new:
            assert len(copies_in(tmp_path)) == 4
        with shared_copy(str(tmp_path), A, OLD) as again:
            assert again == old
    with shared_copy(str(tmp_path), A, NEW) as new:
        assert set(map(str, copies_in(tmp_path))) == {other.folder, new.folder, str(tmp_path / "rows-of-mine")}


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_spoiled_and_forgotten_copies_go(scheme, tmp_path, monkeypatch):
    def is_there(copy):
        return fc._files.kind_of(copy.folder) is not None

    folder = f"{scheme}{tmp_path}"
    with shared_copy(folder, A, OLD) as first:
        first.spoil()
        with shared_copy(folder, A, OLD) as second:
            assert second != first and is_there(first)
    with shared_copy(folder, B, OLD):
        assert is_there(second) and not is_there(first)
    monkeypatch.setattr(shared_copies, "KEPT_SECONDS", 0)
    with shared_copy(folder, B, OLD) as asked_for:
        assert is_there(asked_for) and not is_there(second)


def test_the_folder_is_relative_to_the_run_file_and_outside_the_output(tmp_path):
    (file := tmp_path / "run.toml").write_text('source = "a.csv"\noutput = "out"\ncopies = "shared"')
    assert featpipe.Settings.from_file(file).copies == str(tmp_path / "shared")
    file.write_text('source = "a.csv"\noutput = "out"\ncopies = "out/shared"')
    with pytest.raises(fc.InputError, match="cannot be in the output"):
        featpipe.Settings.from_file(file)


@pytest.fixture
def table(rows, tmp_path):
    (tmp_path / "data").mkdir()
    frame = pd.DataFrame(rows).add_prefix("f").assign(name=np.arange(len(rows)).astype(str))
    frame[:12_000].to_parquet(tmp_path / "data" / "a.parquet")
    frame[12_000:].to_csv(tmp_path / "data" / "b.csv", index=False)
    return tmp_path / "data"


@pytest.fixture
def share(run, table, monkeypatch):
    """Run with the copies inside the source's own folder. ``reads`` lists the tasks that have read the source."""

    def share(output, **changes):
        return run(table, output, **{"copies": table / "copies", "rows": {"labels": "name"}} | changes)

    def counted(*arguments):
        share.reads.append(arguments[1])
        return writer(*arguments)

    share.reads, share.folder, writer = [], table / "copies", copying.SpoolWriter
    monkeypatch.setattr(copying, "SpoolWriter", counted)
    return share


@pytest.mark.slow
def test_runs_share_one_copy_and_learn_what_they_would_alone(share, tmp_path):
    alone = share("alone", copies=None)
    assert list((tmp_path / "alone").rglob("rows.zarr")) and share("alone")["unchanged"]
    first = share("first")
    share.reads.clear()
    second, _ = share("second"), share("alone", seed=1, validation={"files": 0.5})
    assert first["model"] == second["model"] == alone["model"] and second["source"] == alone["source"]
    assert not share.reads and list(tmp_path.rglob("rows.zarr")) == [copies_in(share.folder)[0] / "rows.zarr"]
    assert featpipe.read_labels(tmp_path / "second" / "codes.zarr")[-1] == "19999"

    assert share("narrow", rows={"columns": ["f0", "f1", "f2"]})["source"]["features"] == 3
    assert len(copies_in(share.folder)) == 2
    shutil.rmtree(share.folder)
    assert share("first")["unchanged"] and featpipe.verify(tmp_path / "first") == []


@pytest.mark.slow
def test_a_changed_source_or_a_fresh_run_replaces_the_copy(share, table, client, tmp_path):
    share("first")
    (table / "b.csv").unlink()
    assert share("second")["source"]["rows"] == 12_000
    [before] = copies_in(share.folder)
    keys = {"copies": share.folder, "rows": {"labels": "name"}, "learner": {"method": "pca"}}
    featpipe.run(featpipe.Settings(source=table, output=tmp_path / "third", **keys), client, fresh=True)
    assert len(copies_in(share.folder)) == 1 and not before.exists()


@pytest.mark.slow
def test_two_runs_at_once_copy_once(share, monkeypatch):
    def slowly(*arguments):
        time.sleep(2)  # for the other run to arrive
        return pack(*arguments)

    pack = row_input.pack
    monkeypatch.setattr(row_input, "pack", slowly)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(share, ["first", "second"])
    assert first["model"] == second["model"] and len(copies_in(share.folder)) == 1
    assert share.reads and len(set(share.reads)) == len(share.reads)


@pytest.mark.slow
def test_a_run_finishes_the_copy_that_another_was_stopped_in(share, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(row_input, "pack", stop)
        share("stopped")
    share.reads.clear()
    model = share("second")["model"]
    assert not share.reads and model == share("alone", copies=None)["model"]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize(
    "harm", [flip_a_bit, lambda chunk: chunk.unlink(), lambda chunk: shutil.rmtree(chunk.parents[3])]
)
def test_a_damaged_copy_is_made_again(harm, when, share, monkeypatch):
    def harming_once(*arguments):
        monkeypatch.setattr(pipeline, "learn", learn)
        harm(chunk)
        return learn(*arguments)

    model, learn = share("first", gate={})["model"], pipeline.learn
    chunk = copies_in(share.folder)[0] / "rows.zarr" / "c" / "1" / "0"
    harm(chunk) if when == "before" else monkeypatch.setattr(pipeline, "learn", harming_once)
    assert share("second", gate={})["model"] == model and len(copies_in(share.folder)) == 1
