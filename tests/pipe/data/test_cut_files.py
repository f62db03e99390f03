"""A file that is cut at any point is refused, or gives exactly the values that it still holds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ImageFile

import featcore as fc
from featpipe._data.formats.registry import READERS, reader_for
from samples import ARRAYS, PHOTOS, SOUNDS, STORES, TABLES, WRITERS, values_in


def cuts(file, filler=b""):
    """Cut a file at 20 points: near both ends, and spread between. A ``filler`` keeps its length."""
    content = file.read_bytes()
    spread = np.random.default_rng(len(content)).integers(0, len(content), 13).tolist()
    for length in [0, 1, 10, *spread, *(len(content) - short for short in (13, 4, 2, 1))]:
        file.write_bytes(content[:length] + filler * (len(content) - length))
        yield length
    file.write_bytes(content)


def check(path, whole, may_be_shorter=False, **keys):
    """Return whether the file was refused."""
    try:
        found = values_in(path, **keys)
    except fc.DamagedFileError as error:
        assert error.path == str(path) and "\n" not in str(error)
        return True
    if not may_be_shorter:
        assert_array_equal(found, whole, strict=True)
    elif found is not None and found.shape[1:] != whole.shape[1:]:
        assert len(found) == 1  # a part of a first line: a run refuses one row, and beside other files, its width
    elif found is not None:
        assert_array_equal(found, whole[: len(found)], strict=True)
    return False


def written(folder, name):
    WRITERS[name](folder / name)
    return folder / name, values_in(folder / name)


def test_every_reader_has_a_sample():
    built_in = {READERS.load(suffix) for suffix in READERS.names() if READERS.is_built_in(suffix)}
    assert built_in <= set(map(reader_for, WRITERS))


@pytest.mark.parametrize("name", [*ARRAYS, *PHOTOS, "a.arrow", pytest.param("a.pt", marks=pytest.mark.slow)])
def test_an_array_or_a_photo_is_whole_or_refused(name, tmp_path):
    path, whole = written(tmp_path, name)
    assert sum(check(path, whole) for _ in cuts(path)) >= 10


@pytest.mark.parametrize("name", PHOTOS)
def test_a_photo_is_not_filled_in_for_a_program_that_lets_pillow_do_so(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    path, whole = written(tmp_path, name)
    assert sum(check(path, whole) for _ in cuts(path)) >= 10
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "progressive.jpeg", "a.flac", "deflated.npz", *TABLES])
def test_a_download_that_stopped_and_left_zeros(name, tmp_path):
    path, whole = written(tmp_path, name)
    assert sum(check(path, whole) for _ in cuts(path, b"\0")) >= 10


@pytest.mark.parametrize("name", SOUNDS | TABLES)
def test_sound_or_a_table_gives_its_first_values_or_is_refused(name, tmp_path, capfd):
    path, whole = written(tmp_path, name)
    for _ in cuts(path):
        check(path, whole, may_be_shorter=True, mask_nan=True)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.csv", "fixed.csv", "commas.csv", "quoted.csv", "a.tsv"])
@pytest.mark.parametrize("n_lines", [3, pytest.param(301, marks=pytest.mark.slow)], ids=["few", "many"])
def test_a_table_that_is_cut_anywhere_in_its_last_cell(name, n_lines, tmp_path):
    path, whole = written(tmp_path, name)
    content = b"".join(path.read_bytes().splitlines(keepends=True)[:n_lines]).rstrip()
    last_cell = max(map(content.rfind, b";" if name == "commas.csv" else b",\t")) + 1
    for length in range(last_cell - 1, len(content) + 1):
        path.write_bytes(content[:length])
        assert check(path, whole, may_be_shorter=True, mask_nan=True) == (length < len(content)), content[:length][-30:]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "a.zarr")) for name in STORES])
def test_any_file_of_a_zarr_store(name, tmp_path):
    path, whole = written(tmp_path, name)
    for file in [file for file in path.rglob("*") if file.is_file() and file.stat().st_size > 2]:
        n_refused = sum(check(path, whole) for _ in cuts(file))
        assert n_refused == 20 or file.name == ".zmetadata", file
