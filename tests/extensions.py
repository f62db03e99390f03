"""Making a package's entry points visible, as installing it would."""

import shutil
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "extension"


def register(folder, name, entries, version="1.0"):
    """Write a package's metadata into a folder. ``entries`` maps each group to names and their objects."""
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = [line for group, found in entries.items() for line in (f"[{group}]", *map(" = ".join, found.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    return folder


def install_example(folder):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    register(folder, project["name"], project["entry-points"], project["version"])
    shutil.copy(EXAMPLE / "featcore_kmeans.py", folder)
    return folder
