"""The pins in constraints.txt and those of `make test-lowest` agree with the ranges in pyproject.toml."""

import runpy
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LOWEST = runpy.run_path(str(ROOT / "tools" / "lowest_versions.py"))
PLATFORMS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64")]


def ranges(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return [each for each in map(Requirement, lines) if each.name != PROJECT["name"]]


def versions(pins):
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}


@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_each_platform_has_one_pin_within_each_range(system, machine):
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    every = [Requirement(line) for line in lines if not line.startswith("#")]
    platform = {"sys_platform": system, "platform_machine": machine}
    pins = [pin for pin in every if not pin.marker or pin.marker.evaluate(platform)]
    assert Counter(pin.name for pin in pins) == Counter({pin.name for pin in every})
    pinned = versions(pins)
    for each in ranges("hpc", "onnx", "s3", "test", "dev", "docs", "guides", "bench"):
        assert pinned[canonicalize_name(each.name)] in each.specifier, each


def test_the_lowest_versions_are_the_lower_bounds():
    bounds = {
        canonicalize_name(each.name): bound.version
        for each in ranges("hpc", "onnx", "s3")
        for bound in each.specifier
        if bound.operator == ">="
    }
    assert versions(map(Requirement, LOWEST["constraints"]())) == bounds


def test_a_lowest_version_keeps_its_marker_and_needs_a_bound():
    assert LOWEST["pin"]("a-b>=1.2,<3; os_name == 'posix'") == "a-b==1.2; os_name == 'posix'"
    with pytest.raises(ValueError, match="lower bound"):
        LOWEST["pin"]("a-b<3")
