"""The driver is killed 50 times, at a random moment of each stage in turn."""

import random
import shutil
import time
from collections import Counter
from pathlib import Path

import featpipe
from drills.common import STAGES, Command, run_file, undisturbed
from tests.files import results_in
from tests.servers import family_of, survivors

_KILLS, _FOR_ONE_RUN = 50, 5


def run(home: Path) -> None:
    expected, out, dice = undisturbed(home)[0], home / "out", random.Random(0)
    timed = Command("run", run_file(home, home / "older", top="seed = 1"), "--direct", "--workers", 2).finish()
    older, file = results_in(home / "older"), run_file(home, out)
    marks = {stage: f"{stage}: started" for stage in STAGES} | {"publishing": "report: done"}
    edges = [timed.times[0], *map(timed.time_of, marks.values()), timed.time_of("is published")]
    names, hit, found, n_runs = ["start-up", *marks], Counter[str](), Counter[str](), 0
    while hit.total() < _KILLS:
        shutil.rmtree(out, ignore_errors=True)
        if has_older := n_runs % 2:
            shutil.copytree(home / "older", out)
        rarest = sorted(names, key=lambda name: (hit[name], dice.random()))[: min(_FOR_ONE_RUN, _KILLS - hit.total())]
        for at in sorted(map(names.index, rarest)):
            command = Command("run", file, "--direct", "--workers", 2)
            assert not at or command.until(marks[names[at]]), command.said
            time.sleep(dice.uniform(0, edges[at + 1] - edges[at]))
            family = family_of(command.process.pid)
            command.process.kill()
            command.until(None)
            assert not survivors(family)
            if any("is published" in line for line in command.said):
                break
            hit[names[sum(any(mark in line for line in command.said) for mark in marks.values())]] += 1
            found[state := _state(out, older, expected)] += 1
            assert state in ("new", "old" if has_older else "absent")
            if state == "new":
                break
        Command("run", file, "--direct", "--workers", 2).finish()
        assert results_in(out) == expected and len(featpipe.versions(out)) == 1 + has_older
        n_runs += 1
    print(f"{hit.total()} kills: {', '.join(f'{hit[name]} in {name}' for name in names)}.")
    print(f"After them, the model, its codes and any patches were: {dict(found)}.")
    print(f"All {n_runs} runs ended as the undisturbed one.")


def _state(out: Path, older: dict[str, str], expected: dict[str, str]) -> str:
    if not (out / "model.safetensors").exists():
        return "absent"
    now = results_in(out)
    wanted = {"old": older, "new": expected}
    return next((name for name, each in wanted.items() if now.items() <= each.items()), "mixed")  # patches may be away
