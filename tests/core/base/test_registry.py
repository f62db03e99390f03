import os

import pytest

import featcore as fc
from extensions import register
from featcore._coding.registry import CODERS


def test_an_installed_entry_never_takes_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(
        register(tmp_path, "a", {"featcore.coders": {"omp": "featcore:MP", "b": "featcore:MP"}})
    )
    assert (CODERS.load("omp"), CODERS.load("b"), CODERS.name_of(fc.MP)) == (fc.OMP, fc.MP, "mp")
    assert (CODERS.package_of("omp"), CODERS.package_of("b")) == ({}, {"a": "1.0"})
    assert CODERS.names() == ["mp", "omp", "lasso", "group_lasso", "lp", "soft_threshold", "b"]


def test_a_faulty_entry_is_named_and_harms_no_other(tmp_path, monkeypatch):
    entries = {"gone": "no_such_module:A", "wrong": "featcore:PCA", "twice": "featcore:MP"}
    register(tmp_path, "a", {"featcore.coders": entries})
    monkeypatch.syspath_prepend(register(tmp_path, "b", {"featcore.coders": {"twice": "featcore:OMP"}}))
    for name, message in [
        ("gone", "cannot be loaded: ModuleNotFoundError"),
        ("wrong", r"is not a featcore\.Coder"),
        ("twice", "a and b each register the entry 'twice'"),
        ("network", "method must be one of"),
    ]:
        with pytest.raises(fc.InputError, match=message):
            CODERS.choose(name)
    assert CODERS.name_of(int, fc.Lasso) == "lasso"


def test_a_package_that_is_installed_later_is_found(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(fc.MissingEntryError):
        CODERS.load("late")
    register(tmp_path, "a", {"featcore.coders": {"late": "featcore:MP"}})
    os.utime(tmp_path, (0, 0))  # Python keeps a folder's listing until its time changes
    assert CODERS.load("late") is fc.MP
