"""The ``featcore`` command. Each command imports what it needs, so that ``--help`` answers at once."""

import json
import logging
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import featcore
from featflows import _apply, _runs
from featflows._options import (
    AllowMissingChunks,
    Array,
    Direct,
    MaskNan,
    ModelPath,
    Processes,
    RawRows,
    Replace,
    RunFile,
    Scheduler,
    Tls,
    Workers,
)
from featflows._text import printable, with_flags

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"featcore {featcore.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Learn dictionaries and sparse codes from photos, volumes, sound or rows, on a laptop or a Dask cluster."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path("featcore-demo"),
    workers: Workers = None,
    direct: Direct = False,
) -> None:
    """Learn a dictionary from sample photos. Nothing is downloaded."""
    from featflows._demo import demo_run_file

    with demo_run_file(output) as run_file:
        _runs.run(run_file, workers, direct=direct)


for of_runs in (_runs.run, _runs.serve, _runs.versions, _runs.rollback):
    app.command()(of_runs)


@app.command()
def init(
    source: Annotated[str, typer.Argument(help="A folder, file, glob or URL.")],
    array: Array = None,
) -> None:
    """Say what a source holds, and print a run file that suits it."""
    from featpipe._suggest import suggest

    sys.stdout.buffer.write(suggest(source, array).encode())  # a run file is UTF-8, whatever the terminal's encoding


@app.command()
def patches(
    run_file: Annotated[Path, typer.Argument(metavar="RUN.toml", help="The source, and its [patches] section.")],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATCHES.zarr", help="Default: patches.zarr in the run's output."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Cut a run file's patches and nothing more, so that several runs can share them."""
    import featpipe
    from featpipe._cluster import process_count

    found = featpipe.write_patches(run_file, output, workers=process_count(workers, scheduler), scheduler=scheduler)
    print(f"{found['rows']:,} patches of {found['features']:,} values are in {found['path']}; use it as a run's source")


@app.command()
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
) -> None:
    """Code stored rows with a model."""
    import featpipe

    options: dict[str, Any] = {"settings": run_file, "mask_nan": mask_nan, "allow_missing_chunks": allow_missing_chunks}
    featpipe.encode(model, source, output, None, workers=workers, scheduler=scheduler, **options)
    print(f"The codes are in {output}; featpipe.read_codes reads them")


@app.command()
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
    from featflows._describe import summary

    options: dict[str, Any] = {"settings": run_file, "mask_nan": mask_nan, "allow_missing_chunks": allow_missing_chunks}
    metrics = featpipe.report(model, source, output, replace=replace, workers=workers, scheduler=scheduler, **options)
    print(summary(metrics))
    print(f"The report is {output}")


for command in (_apply.denoise, _apply.inpaint, _apply.features, _apply.export):
    app.command()(command)


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(help="A model file, a run's output folder, codes, or rows.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what a model, a run, stored codes or stored rows hold."""
    from featflows._describe import as_lines, describe

    description = describe(path)
    print(json.dumps(description, indent=2) if as_json else "\n".join(as_lines(description)))


class _Stopped(BaseException):
    """Ctrl-C, SIGTERM or a closed terminal. It unwinds the run, which stops whatever the run has started."""


def _stop(number: int, frame: Any) -> NoReturn:
    raise _Stopped(number)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(self.format(record))


def _say(text: str) -> None:
    """One line, on whatever standard error is now."""
    print(printable(text), file=sys.stderr, flush=True)


def main() -> None:
    handler, log = _ToStandardError(), logging.getLogger("featpipe")
    handler.setFormatter(logging.Formatter("%(message)s" if sys.stderr.isatty() else "%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.showwarning = lambda message, *where, **more: log.warning("warning: %s", message)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _stop)
    try:
        app(prog_name="featcore")
    except _Stopped as stop:
        _say("featcore: stopped")
        sys.exit(128 + stop.args[0])
    except (ValueError, OSError) as error:
        if not isinstance(error, featcore.InputError | OSError):
            raise
        takes_flags = set(sys.argv[1:2]) & {"denoise", "inpaint", "features", "export", "report"}
        _say(f"featcore: {with_flags(str(error)) if takes_flags else error}")
        sys.exit(2)
