import re

import pytest

import featcore as fc
from featpipe import Settings

CLEAN = """\
source = "photos/"
output = "runs/é"

[patches]
count = 1_000

[whitening]
method = "zca"

[learner]
n_components = 256
init = "old/model.safetensors"

[coder]
method = "omp"
n_nonzero = 10
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "run.toml").write_bytes(text.encode(encoding))
        return Settings.from_file(tmp_path / "run.toml")

    return read


def test_paths_start_from_the_run_file(read, tmp_path):
    settings = read(CLEAN)
    assert (settings.source, settings.output) == ([str(tmp_path / "photos")], str(tmp_path / "runs" / "é"))
    assert settings.learner["init"] == str(tmp_path / "old" / "model.safetensors")


def test_the_parent_of_a_link_is_that_of_its_target(read, tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "inner")
    assert read(CLEAN.replace("photos/", "link/../x.npy")).source == [str(tmp_path.resolve() / "real" / "x.npy")]


def test_a_file_as_windows_saves_it(read):
    assert read(CLEAN.replace("\n", "\r\n"), "utf-8-sig") == read(CLEAN)
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(fc.InputError, match="save it as UTF-8"):
            read(CLEAN, encoding)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source =", "sorce =", "unknown key 'sorce'; did you mean 'source'?"),
        ('output = "runs/é"', "", "the key 'output' is missing"),
        ("[whitening]", "[whitning]", "did you mean 'whitening'?"),
        ("count =", "cuont =", "[patches] unknown key 'cuont'; did you mean 'count'?"),
        ("n_components", "n_componets", "[learner] unknown key 'n_componets'; did you mean 'n_components'?"),
        ('method = "omp"', 'metod = "omp"', "[coder] unknown key 'metod'; did you mean 'method'?"),
        ("n_components = 256", 'Method = "pca"', "did you mean 'method'?"),
        ("n_nonzero", "alpha", "[coder] unknown key 'alpha'; the keys are n_nonzero, tol"),
        ("n_nonzero = 10", "seed = 1", "[coder] seed goes at the top"),
        ("n_components = 256", "random_state = 1", "set seed at the top"),
        ("1_000", '"1000"', "[patches] count should be a valid integer, not '1000'"),
        ("1_000", "0", "[patches] count should be greater than or equal to 1"),
        ("256", '"256"', "[learner] n_components must be a whole number of at least 1, not '256'"),
        ("= 10", "= true", "[coder] n_nonzero must be a whole number"),
        ('"zca"', '"zac"', "[whitening] method must be one of 'zca', 'pca', 'scale', not 'zac'"),
        ('method = "omp"', "", "[coder] needs a method"),
        ('n_components = 256\ninit = "old/model.safetensors"', 'method = "pca"', "has no coder"),
        ("[patches]\ncount = 1_000", "patches = 8", "patches must be a section"),
        ('"photos/"', "photos/", "not valid TOML"),
        ('"photos/"', '"photos\\train"', "write paths with /"),
    ],
)
def test_a_mistake_is_named(old, new, message, read):
    with pytest.raises(fc.InputError, match=re.escape(message)):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("run.toml", "cannot read the run file .*No such file"),
        (".", "is a folder"),
        ("a" * 300, "cannot read the run file .*too long"),
    ],
    ids=["missing", "folder", "too long"],
)
def test_a_path_that_is_no_run_file(name, message, tmp_path):
    with pytest.raises(fc.InputError, match=message):
        Settings.from_file(tmp_path / name)
