"""The demo's photos and run file."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from featcore._base import InputError
from featpipe._storage import MODEL

# These come inside scikit-image's wheel, so nothing is downloaded.
_PHOTOS = (
    "astronaut.png brick.png camera.png chelsea.png coffee.png grass.png gravel.png motorcycle_left.png rocket.jpg"
)

_SECTIONS = """
[patches]
size = 12
count = 250_000

[whitening]
method = "zca"
epsilon = 0.001

[learner]
n_components = 256
max_epochs = 1

[coder]
method = "lasso"
alpha = 1.0
"""


def sample_photos() -> list[str]:
    return [str(files("skimage") / "data" / name) for name in _PHOTOS.split()]


@contextmanager
def demo_run_file(output: Path) -> Iterator[Path]:
    """Write a temporary run file. A finished demo leaves a copy in its output, which also marks it as the demo's."""
    kept = output / "demo.toml"
    if (output / MODEL).exists() and not kept.exists():
        raise InputError(f"{output} holds a model that the demo would replace; name another folder with --output")
    source = f"source = {json.dumps(sample_photos(), indent=4, ensure_ascii=False)}\n"
    with tempfile.TemporaryDirectory(prefix="featcore-demo-") as folder:
        file = Path(folder) / kept.name
        file.write_text(
            f"{source}output = {json.dumps(str(output.absolute()), ensure_ascii=False)}\n{_SECTIONS}", "utf-8"
        )
        yield file
    if not kept.exists():
        kept.write_text(f'{source}output = "."\n{_SECTIONS}', "utf-8")
