"""The command's entry point: the list of commands, its log, its signals, and its exit statuses."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, NoReturn

import typer

import featcore
from featcore._base import InputError
from featflows._logs import logging_to
from featflows._text import printable
from featflows.cli import atoms, data, images, runs
from featflows.cli.hints import with_flags
from featflows.cli.memory import fit_within_limits, out_of_memory
from featflows.cli.streams import standard_stream
from featpipe._cluster import forking_workers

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


for command in (
    *(runs.demo, runs.run, runs.sweep, runs.serve, runs.versions, runs.verify, runs.rollback),
    *(data.init, data.patches, data.encode, data.report),
    *(atoms.explore, atoms.top, atoms.compare),
    *(images.map_, images.events, images.denoise, images.inpaint, images.features, images.export),
    data.inspect,
):
    app.command(command.__name__.rstrip("_"))(command)

_RESULT_IS_PRINTED = {"compare", "init", "inspect", "top", "verify", "versions"}
"""These commands fail if their standard output cannot be written. The others only say there what they have done."""


class _Stopped(BaseException):
    """Unwinds the run on Ctrl-C, SIGTERM or a closed terminal, which stops whatever the run has started."""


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


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    received: list[int] = []

    def stop(number: int, frame: Any) -> NoReturn:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal sends two, which would cut the stopping short
        received.append(number)
        raise _Stopped(number)

    hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # which it is under nohup
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up]
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except Exception as error:
        if received:  # compiled code that is interrupted raises an error of its own, such as ImportError
            raise _Stopped(received[0]) from error
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
                _stopping_on_signals(),
            ):
                fit_within_limits("--workers" in _flags_of(name) and "--help" not in arguments)
                starts_workers = name in ("demo", "run", "sweep") and not {"--help", "--scheduler"} & set(arguments)
                with forking_workers() if owns_process and starts_workers else nullcontext():
                    app(arguments, prog_name="featcore")
        except _Stopped as stop:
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
