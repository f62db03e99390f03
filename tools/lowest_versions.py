"""Print constraints that hold each dependency at its lower bound in pyproject.toml, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
EXTRAS = ("hpc", "onnx", "s3")  # those that the product imports


def pin(requirement: str) -> str:
    """Turn `zarr>=3.1,<3.5` into `zarr==3.1`.

    A resolver's own "lowest" would quietly pass over a bound that cannot be installed beside the others.
    """
    match = re.fullmatch(r"([\w.-]+)>=([\w.]+)(,[^;]*)?(;.*)?", requirement)
    if not match:
        raise ValueError(f"{requirement!r} must start with a lower bound, as in name>=1.0")
    return f"{match[1]}=={match[2]}{match[4] or ''}"


def constraints() -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    optional = [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
    return [pin(each) for each in project["dependencies"] + optional]


if __name__ == "__main__":
    print(*constraints(), sep="\n")
