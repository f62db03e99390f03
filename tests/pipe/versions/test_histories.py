"""Random histories of an output, held against a plain account of what the manual promises."""

import os
import shutil
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

import featcore as fc
import featpipe
from featpipe._run.stages import publishing
from files import flip_a_bit, patches_in

pytestmark = pytest.mark.slow

N_DATASETS = 4

SETTINGS = {"patches": {"size": 3}, "learner": {"method": "pca", "n_components": 2}, "coder": None}


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step, output):
    """Leave the output as `kill -9` would, just before the driver's so-manieth rename or removal."""
    left, frozen = [step], output.with_name("frozen")

    def dying(real):
        def act(*arguments, **more):
            if threading.current_thread() is threading.main_thread():
                left[0] -= 1
                if left[0] == -1:
                    with suppress(shutil.Error):  # a checkpoint's draft may go meanwhile
                        shutil.copytree(output, frozen)
                    raise Killed
            return real(*arguments, **more)

        return act

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, dying(getattr(os, name)))
        yield
    if frozen.exists():  # undo whatever was cleaned up on the way out
        output.rename(output.with_name("unwound"))
        frozen.rename(output)
        shutil.rmtree(output.with_name("unwound"), ignore_errors=True)


@dataclass
class Account:
    """What the manual says that the output holds."""

    datasets: dict = field(default_factory=dict)  # for each version that must exist, the data that it is from
    current: int | None = None
    previous: int | None = None
    withdrawn: set = field(default_factory=set)
    barred: set = field(default_factory=set)  # those of them whose rollback still stands
    stored: set = field(default_factory=set)  # the versions whose codes and patches must exist

    @property
    def standing(self):
        return [number for number in self.withdrawn if number in self.barred and number in self.datasets]

    def switch(self, number, is_remake=False):
        if self.current and number < self.current:
            self.withdrawn.add(self.current)
        if self.datasets[number] != self.datasets.get(self.current):
            self.barred = set()
        self.barred = (self.barred | {each for each in self.withdrawn if each > number}) - {number}
        self.withdrawn.discard(number)
        if number != self.current and not is_remake:
            self.previous = self.current
        self.current = number
        self.stored &= {self.current, self.previous}


class History:
    def __init__(self, seed, run, folder, expected):
        self.random, self.runner, self.expected = np.random.default_rng(seed), run, expected
        self.source, self.output, self.account = folder / "photo.png", folder / "out", Account()
        self.change_data()

    def change_data(self):
        self.dataset, self.is_new = int(self.random.integers(N_DATASETS)), True
        write_photo(self.source, self.dataset)

    def run(self):
        account, metrics = self.account, self.runner(self.source, **SETTINGS)
        is_withdrawn = self.dataset in map(account.datasets.get, account.standing)
        if is_withdrawn and self.dataset != account.datasets[account.current]:
            assert metrics["unchanged"], "a rollback stands until the data changes"
        elif "unchanged" in metrics:
            assert not self.is_new and account.datasets[metrics["version"]] == self.dataset
        else:
            self.note_version(metrics["version"])
        assert metrics["model"] == self.expected[self.dataset]["id"]

    def note_version(self, number):
        account, found = self.account, {each["version"]: each for each in featpipe.versions(self.output)}
        assert number > max(account.datasets, default=0)
        before = found.get(account.current)
        account.datasets[number], self.is_new = self.dataset, False
        account.switch(number, is_remake=bool(before) and before["data"] == found[number]["data"])
        account.stored.add(number)

    def killed_run(self):
        with killed_at(int(self.random.integers(45)), self.output):
            self.runner(self.source, **SETTINGS)
        if (number := self.recover()) != self.account.current:
            self.note_version(number)

    def roll_back(self, killed=False):
        number = int(self.random.choice(list(self.account.datasets)))
        with killed_at(int(self.random.integers(16)) if killed else -9, self.output):
            featpipe.rollback(self.output, number)
        found = self.recover()
        assert found in (number, self.account.current if killed else number)
        self.account.switch(found)

    def killed_rollback(self):
        self.roll_back(killed=True)

    def prune(self):
        account, count = self.account, int(self.random.integers(1, 4))
        with killed_at(int(self.random.integers(60)), self.output):
            featpipe.versions(self.output, keep=count)
        self.check_belonging()
        left = {each["version"] for each in featpipe.versions(self.output, keep=count)}
        spared = {account.current, max(account.datasets), *account.standing}
        assert spared <= left and len(left) == max(len(spared), min(count, len(account.datasets)))
        if len(left) > len(spared) and account.previous in account.datasets.keys() - account.withdrawn:
            assert account.previous in left
        account.datasets = {number: account.datasets[number] for number in left}
        account.stored &= left

    def damage_and_repair(self):
        account = self.account
        if account.current in account.stored and not self.is_new and max(account.datasets) == account.current:
            key = featpipe.versions(self.output)[-1]["keys"]["codes"]
            chunks = [f"codes.zarr/attempt-{key}/0/data/c/0", "patches.zarr/c/0/0", "patches.zarr/origins/c/0/0"]
            flip_a_bit(self.output / self.random.choice(chunks))
            assert len(featpipe.verify(self.output)) == 1
            self.note_version(self.runner(self.source, **SETTINGS)["version"])

    def recover(self):
        """Check the output as a kill left it. Then have the next command finish that, and return the current one."""
        self.check_belonging()
        return next(each["version"] for each in featpipe.versions(self.output, keep=999) if each["current"])

    def check_belonging(self):
        """Whatever is there belongs to the model in place."""
        model = fc.load(self.output)
        [wanted] = [each for each in self.expected if each["id"] == model.id]
        with suppress(fc.InputError):
            assert (featpipe.read_codes(self.output / "codes.zarr") != wanted["codes"]).nnz == 0
        if (self.output / "patches.zarr").exists():
            assert np.array_equal(patches_in(self.output / "patches.zarr"), wanted["patches"])

    def check_promises(self):
        account, listed = self.account, featpipe.versions(self.output)
        self.check_belonging()
        assert {each["version"] for each in listed} == account.datasets.keys()
        assert [each["version"] for each in listed if each["current"]] == [account.current]
        assert fc.load(self.output).id == self.expected[account.datasets[account.current]]["id"]
        for number, dataset in account.datasets.items():
            model = fc.load(self.output / "versions" / str(number))
            assert model.id == self.expected[dataset]["id"]
            if number in account.stored:
                codes = featpipe.read_codes(self.output / "codes.zarr", model=model)
                assert (codes != self.expected[dataset]["codes"]).nnz == 0
        if account.current in account.stored:
            assert (self.output / "patches.zarr").exists() and featpipe.verify(self.output) == []
        for name in (
            "notes.txt",
            "versions/1/notes.txt",
            "versions/2024/notes.txt",
            "codes.zarr/attempt-mine/notes.txt",
        ):
            assert (self.output / name).read_text() == "mine"


def write_photo(file, dataset):
    Image.fromarray(np.random.default_rng(dataset).integers(0, 255, (12, 12), np.uint8)).save(file)


@pytest.mark.parametrize(
    ("seed", "n_steps"),
    [
        (0, 16),
        *(pytest.param(seed, 50, marks=pytest.mark.slow) for seed in range(1, int(os.getenv("FEATCORE_HISTORIES", 4)))),
    ],
)
@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_any_history_keeps_model_codes_and_patches_together(seed, n_steps, run, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "render_page", lambda *parts: b"page")  # most of a tiny run's time
    expected, calm = [], tmp_path / "calm"
    for dataset in range(N_DATASETS):
        write_photo(tmp_path / "photo.png", dataset)
        found = {"id": run(tmp_path / "photo.png", "calm", **SETTINGS)["model"]}
        expected.append(
            found | {"codes": featpipe.read_codes(calm / "codes.zarr"), "patches": patches_in(calm / "patches.zarr")}
        )

    history = History(seed, run, tmp_path, expected)
    history.run()
    for name in ("", "versions/1", "versions/2024", "codes.zarr/attempt-mine"):
        (history.output / name).mkdir(exist_ok=True)
        (history.output / name / "notes.txt").write_text("mine")
    weights = {
        "change_data": 5,
        "run": 3,
        "killed_run": 5,
        "roll_back": 1,
        "killed_rollback": 2,
        "prune": 2,
        "damage_and_repair": 2,
    }
    for name in history.random.choice(np.repeat(list(weights), list(weights.values())), n_steps):
        print(name, history.dataset, history.account)  # shown if it fails
        getattr(history, name)()
        history.check_promises()
