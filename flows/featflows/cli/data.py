"""The commands that work on a source, or on what is stored."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from featflows.cli.options import (
    AllowMissingChunks,
    Array,
    MaskNan,
    ModelPath,
    Processes,
    RawRows,
    Replace,
    RunFile,
    Scheduler,
    Tls,
    WorkerCount,
)


def init(
    source: Annotated[str, typer.Argument(help="A folder, file, glob or URL.")],
    array: Array = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="What its arrays are: activations, cube, volume, images, recording, rows or columns.",
        ),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="dictionary, convolutional (the default for recordings of sharp waveforms) or unmixing (for spectra).",
        ),
    ] = None,
) -> None:
    """Say what a source holds, and print a run file that suits it."""
    from featpipe._commands import suggest

    text = suggest(source, array, kind, _ask, method)
    sys.stdout.buffer.write(text.encode())  # a run file is UTF-8, whatever the terminal's encoding


def _ask(question: str, answers: dict[str, str]) -> str | None:
    """Ask on the terminal, by way of stderr since stdout is the run file. Without a terminal, say what is guessed."""
    names = list(answers)
    print(question, *(f"  {name:<11}  {meaning}" for name, meaning in answers.items()), sep="\n", file=sys.stderr)
    while sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"Which is it? [{names[0]}] ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if chosen := [name for name in names if name.startswith(line.strip().lower())]:
            return chosen[0]
    print(f"Guessing {names[0]}; to say what it is, give --kind.", file=sys.stderr)
    return None


def patches(
    run_file: Annotated[Path, typer.Argument(metavar="RUN.toml", help="The source, and its [patches] section.")],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATCHES.zarr", help="Default: patches.zarr in the run's output."),
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Cut a run file's patches and nothing more, so that several runs can share them."""
    import featpipe
    from featpipe._cluster import process_count

    found = featpipe.write_patches(run_file, output, workers=process_count(workers, scheduler), scheduler=scheduler)
    print(f"{found['rows']:,} patches of {found['features']:,} values are in {found['path']}; use it as a run's source")


def encode(
    model: ModelPath,
    source: RawRows,
    output: Annotated[str, typer.Option("--output", "-o", metavar="CODES.zarr", help="Where the codes go.")],
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    run_file: RunFile = None,
    mask_nan: MaskNan = False,
    allow_missing_chunks: AllowMissingChunks = False,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where to compute, such as cuda. Default: the run file's.")
    ] = None,
) -> None:
    """Code stored rows with a model."""
    import featpipe

    featpipe.encode(
        model,
        source,
        output,
        None,
        workers=workers,
        scheduler=scheduler,
        settings=run_file,
        mask_nan=mask_nan,
        allow_missing_chunks=allow_missing_chunks,
        device=device,
    )
    print(f"The codes are in {output}; featpipe.read_codes reads them")


def report(
    model: ModelPath,
    source: RawRows,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE.html", help="Where the page goes.")],
    replace: Replace = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    run_file: RunFile = None,
    mask_nan: MaskNan = False,
    allow_missing_chunks: AllowMissingChunks = False,
) -> None:
    """Show how well a model does on any stored rows. Every run writes such a page of its own."""
    import featpipe
    from featflows._summaries import summary

    metrics = featpipe.report(
        model,
        source,
        output,
        replace=replace,
        workers=workers,
        scheduler=scheduler,
        settings=run_file,
        mask_nan=mask_nan,
        allow_missing_chunks=allow_missing_chunks,
    )
    print(summary(metrics))
    print(f"The report is {output}")


def inspect(
    path: Annotated[str, typer.Argument(help="A model file, a run's output folder, codes, or rows.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what a model, a run, stored codes or stored rows hold."""
    from featflows._summaries import as_lines
    from featpipe._commands import inspect_path

    description = inspect_path(path)
    print(json.dumps(description, indent=2) if as_json else "\n".join(as_lines(description)))
