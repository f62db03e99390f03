"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer


def _use_certificates(folder: Path | None) -> None:
    """Name the certificates' folder in the environment, which a schedule's runs inherit."""
    if folder:
        os.environ["FEATCORE_TLS"] = str(folder.expanduser().absolute())


WorkerCount = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Worker processes to start. Default: one a core.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="URL", help="Join this Dask cluster instead of starting one.")]
Tls = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        callback=_use_certificates,
        help="A folder with ca.crt, tls.crt and tls.key, for a tls:// scheduler.",
    ),
]
RunToml = Annotated[Path, typer.Argument(metavar="RUN.toml", help="The source, the output and what to learn.")]
Direct = Annotated[bool, typer.Option("--direct", help="Run the same stages without Prefect, which starts sooner.")]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use instead of threads.")]
ModelPath = Annotated[str, typer.Argument(help="A model file, or a run's output folder.")]
Array = Annotated[str | None, typer.Option(metavar="NAME", help="The array to read in a file of several.")]
AllowMissingChunks = Annotated[
    bool, typer.Option("--allow-missing-chunks", help="Read a Zarr array's absent chunks as its fill value.")
]
Replace = Annotated[bool, typer.Option("--replace", help="Replace the output if it exists.")]
RawRows = Annotated[str, typer.Argument(help="Raw rows, or files to cut: a folder, file, glob or URL.")]
RunFile = Annotated[
    Path | None, typer.Option(metavar="RUN.toml", help="How to read and cut the files. Default: as the model's run.")
]
MaskNan = Annotated[bool, typer.Option("--mask-nan", help="Take NaN as a missing value.")]
