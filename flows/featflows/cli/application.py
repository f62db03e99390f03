"""The command's entry point: the list of commands, its log, and its exit statuses."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import featcore
from featcore._base import InputError
from featflows._logs import logging_to
from featflows._text import printable
from featflows.cli import atoms, data, images, runs
from featflows.cli.hints import with_flags
from featflows.cli.memory import fit_within_limits, out_of_memory
from featflows.cli.signals import Stopped, stopping_on_signals
from featflows.cli.streams import standard_stream
from featpipe._cluster import forking_workers

JOBS: dict[str, dict[Any, str]] = {
    "Learn a model": {
        runs.demo: "--output featcore-demo",
        data.init: "photos/ > photos.toml",
        runs.run: "photos.toml --workers 4",
        runs.sweep: "photos.toml --set learner.n_components=64,256,1024",
        data.patches: "photos.toml -o patches.zarr",
    },
    "See what it learned": {
        data.inspect: "runs/photos",
        data.report: "runs/photos new-photos/ -o report.html",
        atoms.explore: "runs/photos",
        atoms.top: "runs/photos --atom 17 --count 5",
        atoms.compare: "runs/monday runs/tuesday -o changes.html",
    },
    "Apply it to data": {
        data.encode: "runs/photos new-photos/ -o codes.zarr",
        images.features: "runs/photos photos/ -o features.parquet",
        images.map_: "runs/photos wall.png --what error -o defects.tif",
        images.events: "runs/ecg ecg.edf -o beats.parquet",
        images.export: "runs/photos -o atoms.mat",
    },
    "Restore images and recordings": {
        images.denoise: "photo.png -o clean.png",
        images.deblur: "shaken.png --psf point.png -o sharp.png",
        images.inpaint: "scan.png --mask holes.png -o whole.png",
    },
    "Keep it running": {
        runs.serve: 'photos.toml --cron "0 2 * * *"',
        runs.versions: "runs/photos",
        runs.rollback: "runs/photos 12",
        runs.verify: "runs/photos",
    },
}
"""The commands under their headings in ``--help``, each with the arguments of its example."""


def command_name(command: Callable[..., None]) -> str:
    return command.__name__.rstrip("_")


def example(command: Callable[..., None]) -> str:
    """Return the line of shell that a command's help shows."""
    arguments = next(commands[command] for commands in JOBS.values() if command in commands)
    return f"featcore {command_name(command)} {arguments}"


class _GroupedByJob(TyperGroup):
    """Lists the commands under headings. Typer does that only through rich, whose import would slow ``--help``."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, commands in JOBS.items():
            names = map(command_name, commands)
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    cls=_GroupedByJob,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Start with 'featcore demo'. 'featcore COMMAND --help' gives a command's options and an example.",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"featcore {featcore.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Learn dictionaries and sparse codes from photos, volumes, sound or rows, on a laptop or a Dask cluster."""


for commands in JOBS.values():
    for command in commands:
        # A paragraph that starts with \b is not wrapped, so the example can be copied whole.
        app.command(command_name(command), epilog=f"\b\nExample:\n  {example(command)}")(command)

_RESULT_IS_PRINTED = {"compare", "init", "inspect", "top", "verify", "versions"}
"""These commands fail if their standard output cannot be written. The others only say there what they have done."""


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(self.format(record))


def _say(text: str) -> None:
    """Print one line, on whatever standard error is now."""
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _logging_to_standard_error(level: int) -> Iterator[None]:
    """Print the pipeline's log, and each warning, as single lines."""
    handler, log = _ToStandardError(), logging.getLogger("featpipe")
    handler.setFormatter(logging.Formatter("%(message)s" if sys.stderr.isatty() else "%(asctime)s %(message)s"))
    with logging_to(handler, level), warnings.catch_warnings():
        warnings.showwarning = lambda message, *where, **more: log.warning("warning: %s", message)
        yield


def _flags_of(name: str) -> list[str]:
    """List the flags of a command."""
    group: Any = typer.main.get_command(app)
    return [flag for each in group.commands[name].params for flag in each.opts] if name in group.commands else []


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or the process's. It always ends with `SystemExit`."""
    owns_process = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    name = arguments[0] if arguments else ""
    with standard_stream("stderr", is_log=True):
        try:
            with (
                standard_stream("stdout", name not in _RESULT_IS_PRINTED),
                _logging_to_standard_error(logging.WARNING if name == "top" else logging.INFO),
                stopping_on_signals(),
            ):
                fit_within_limits("--workers" in _flags_of(name) and "--help" not in arguments)
                starts_workers = name in ("demo", "run", "sweep") and not {"--help", "--scheduler"} & set(arguments)
                with forking_workers() if owns_process and starts_workers else nullcontext():
                    app(arguments, prog_name="featcore")
        except Stopped as stop:
            _say("featcore: stopped")
            sys.exit(128 + stop.args[0])
        except InputError as error:
            _say(f"featcore: {with_flags(error, _flags_of(name), arguments)}")
            sys.exit(2)
        except Exception as error:
            if not (line := out_of_memory(error)) and not isinstance(error, OSError):
                raise
            _say(f"featcore: {line or error}")
            sys.exit(2)
