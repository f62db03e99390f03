"""A program that was written against a release keeps working: its names, signatures, flags and run-file keys."""

import inspect
import json
from pathlib import Path

import pytest

import featcore as fc
import featpipe
import public_interface
from featpipe._config.methods import NOT_IN_RUN_FILES
from featpipe._config.settings import learner_of

RELEASES = sorted((Path(__file__).parents[1] / "fixtures" / "interfaces").glob("*.json"))

OPEN_KEYWORDS = {"skip_existing", "array", "skip_unreadable", "allow_missing_chunks", "client", "workers", "scheduler"}
"""What ``**files`` stood for in `featpipe.denoise` and `featpipe.inpaint`."""


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_every_released_call_means_what_it_did(released):
    now = public_interface.signatures()
    assert len(released["signatures"]) > 50
    for name, old in released["signatures"].items():
        new = now[name]
        positional = [each for each in old if each.startswith("positional")]
        assert new[: len(positional)] == positional, name
        if "var_keyword files" in old:
            old.remove("var_keyword files")
            assert {each.split()[1].partition("=")[0] for each in new} >= OPEN_KEYWORDS
        assert set(old) <= set(new), name
        assert all("=" in each or each.startswith("var_") for each in set(new) - set(old)), name


def test_every_released_flag_and_key_is_there_with_its_default(released):
    for part, now in [("commands", public_interface.commands()), ("run_file", public_interface.run_file_keys())]:
        for name, old in released[part].items():
            assert set(old) <= set(now[name]), name
            assert not [each for each in set(now[name]) - set(old) if each.endswith("required")], name
            arguments = [each for each in old if each.startswith("argument")]
            assert [each for each in now[name] if each.startswith("argument")][: len(arguments)] == arguments


@pytest.mark.parametrize(
    ("section", "methods"),
    [
        ("learner", {"dictionary": "DictionaryLearning", "pca": "PCA", "ica": "ICA", "rica": "RICA"}),
        ("learner", {"autoencoder": "SparseAutoencoder"}),
        ("coder", {"mp": "MP", "omp": "OMP", "lasso": "Lasso", "lp": "Lp", "soft_threshold": "SoftThreshold"}),
    ],
)
def test_every_released_method_takes_its_classs_arguments_as_keys(section, methods):
    for method, name in methods.items():
        keys = {key: each.default for key, each in inspect.signature(getattr(fc, name)).parameters.items()}
        keys = {key: value for key, value in keys.items() if key not in NOT_IN_RUN_FILES}
        learner = learner_of(featpipe.Settings(source="a", output="b", **{section: {"method": method, **keys}}))
        assert type(learner if section == "learner" else learner.coder) is getattr(fc, name)


def test_errors_are_caught_as_they_were():
    assert issubclass(fc.InputError, ValueError) and issubclass(fc.FeatcoreWarning, UserWarning)
    assert issubclass(fc.StoreUnavailableError, ConnectionError)
    refusals = fc.DamagedFileError, fc.FormatVersionError, fc.MissingEntryError, featpipe.OutputBusyError
    assert all(issubclass(kind, fc.InputError) for kind in (*refusals, featpipe.UnfitWorkerError))
