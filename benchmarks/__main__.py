import argparse
import platform
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import chart
from benchmarks.common import Folders, headlines

PARTS = (
    "coders",
    "structured",
    "learning",
    "pca",
    "pca_shapes",
    "dask_array",
    "parallel",
    "steps",
    "startup",
    "recovery",
    "ica",
    "scaling",
    "memory",
    "sources",
    "checkpoints",
    "denoising",
    "restoring",
    "inverse_problems",
    "digits",
    "embeddings",
    "wide",
    "wide_run",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--photos", type=Path, help="a folder of photos; by default, scikit-image's samples")
    parser.add_argument("--speech", type=Path, help="a folder of mono WAV recordings, for ICA to unmix")
    parser.add_argument("--denoising", type=Path, help="a folder with barbara.png and house.png, or other grey PNGs")
    parser.add_argument("--texts", type=Path, help="a folder of .txt documents; by default, Python's docstrings")
    parser.add_argument("--saelens", type=Path, help="the python of an environment with sae-lens, to time it too")
    parser.add_argument("--samson", type=Path, help="Samson.mat, a hyperspectral scene with its reference spectra")
    parser.add_argument("--camera", type=Path, help="a folder of noisy NAME_real.png, each with its NAME_mean.png")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--chart", type=Path, help="a PNG file for a chart of the headline ratios")
    arguments = parser.parse_args()
    names = "featcore", "spams-bin", "scikit-learn", "python-picard", "numba"
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    print(f"{packages}; Python {platform.python_version()} on {platform.machine()}")
    parts = [import_module(f"benchmarks.{name}") for name in arguments.only]
    with threadpool_limits(1):  # after the imports, so that it reaches each peer's own BLAS and OpenMP
        right = [part.run(Folders(*(getattr(arguments, name) for name in Folders._fields))) for part in parts]
    if arguments.chart and headlines:
        chart.draw(headlines, arguments.chart)
    sys.exit(0 if all(right) else "A check failed.")


if __name__ == "__main__":
    main()
