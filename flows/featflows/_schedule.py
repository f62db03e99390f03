"""``featcore serve``: a Prefect deployment of one run file, and the process that starts its runs."""

import asyncio
import logging
import re
import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID
from zoneinfo import available_timezones

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType
from tzlocal import get_localzone_name

from featcore._base import DamagedFileError, InputError
from featflows._server import prefect_server
from featflows.flow import key_for, run_flow
from featpipe._base import OutputBusyError, SourceChangedError
from featpipe._config import as_settings
from featpipe._run import Job
from featpipe._storage import check_output, output_lock

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_SHORTEST, _LONGEST = 10, 366 * 86_400
_LEAD = timedelta(seconds=15)
"""From the start to an interval's first run. The server schedules nothing that is already past when it looks."""
_START_SECONDS = 3.0
"""How long a signal waits for the runner to start, since only a started one pauses the schedule as it stops."""

_log = logging.getLogger("featpipe")


def schedule_of(cron: str | None, every: str | None, timezone: str | None) -> Schedule:
    if (cron is None) == (every is None):
        raise InputError('give either --cron, such as "0 2 * * *", or --every, such as 6h')
    if every is not None:
        if timezone:
            raise InputError("--timezone goes with --cron, and has no effect on --every")
        return Interval(timedelta(seconds=_seconds(every)))
    if timezone and timezone not in available_timezones():
        raise InputError(f"there is no time zone {timezone!r}; name one such as Europe/Berlin or UTC")
    zone = timezone or get_localzone_name()
    with suppress(ValueError):
        if asyncio.run(CronSchedule(cron=cron or "", timezone=zone).get_dates(1)):
            return Cron(cron or "", zone)
    raise InputError(
        f'--cron {cron!r} is not a minute, hour, day, month and weekday that will come, such as "0 2 * * *"'
    )


def _seconds(text: str) -> float:
    part = r"\s*(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*"
    if not re.fullmatch(f"(?:{part})+", text.lower()):
        raise InputError(f"--every takes a time such as 90s, 30m, 6h, 1h30m or 1d, not {text!r}")
    seconds = sum(float(count) * _UNITS[unit[0]] for count, unit in re.findall(part + "(?![a-z])", text.lower()))
    if not _SHORTEST <= seconds <= _LONGEST:
        raise InputError(f"--every must be from {_SHORTEST} seconds to a year, not {text!r}")
    return seconds


def in_words(schedule: Schedule) -> str:
    """Say when runs start, as the flags would: "every 1h30m", or "at 0 2 * * * (UTC)"."""
    if not schedule.interval:
        return f"at {schedule.cron} ({schedule.timezone})"
    seconds, parts = schedule.interval.total_seconds(), []
    for unit in "dhm":
        count, seconds = divmod(seconds, _UNITS[unit])
        parts.append((count, unit))
    return "every " + "".join(f"{count:g}{unit}" for count, unit in [*parts, (seconds, "s")] if count)


def serve(run_file: Path, schedule: Schedule, workers: int | None, scheduler: str | None) -> None:
    """Serve a run file until a signal stops it. Each run is a process of its own, which reads the run file anew."""
    output = _checked_output(run_file)
    with prefect_server(schedules=True):
        if schedule.interval:
            schedule = Interval(schedule.interval, datetime.now(UTC) + _LEAD)
        deployment = run_flow.to_deployment(
            key_for(output),
            schedule=schedule,
            paused=False,
            parameters={"run_file": str(run_file.absolute()), "workers": workers, "scheduler": scheduler},
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        runner = Runner(query_seconds=2, prefetch_seconds=2)
        _mark_killed_runs(runner.add_deployment(deployment), output)  # type: ignore[arg-type]
        _log.info("serving %s %s, as the deployment %s", run_file, in_words(schedule), key_for(output))
        _until_stopped(runner)


def _checked_output(run_file: Path) -> str:
    """Check a run now, so that a mistake does not first show in the night. Returns its output."""
    settings = as_settings(run_file)
    try:
        Job(settings)
    except (DamagedFileError, SourceChangedError) as error:  # its writer may be done by then
        check_output(settings.output)
        _log.warning("warning: %s; runs will fail while that lasts", error)
    return settings.output


def _until_stopped(runner: Runner) -> None:
    """Start the runner. On a signal it ends its runs and pauses the schedule, and only then is the signal passed on."""
    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    usual, received = {number: signal.getsignal(number) for number in numbers}, []

    def note(number: int, frame: object) -> None:
        """Raises nothing, unlike the runner's own handler, whose exception can be lost while the runner starts."""
        received.append(number)
        # A signal to the whole group may end a run first, which the runner would report as a crash.
        logging.getLogger("prefect.runner").setLevel(logging.CRITICAL)

    async def run_until_a_signal() -> None:
        running = asyncio.create_task(runner.start(webserver=False))
        patience = _START_SECONDS
        while not running.done():
            await asyncio.wait([running], timeout=0.1)
            if received and runner.started:
                await runner.astop()
            elif received and not runner.stopping and (patience := patience - 0.1) < 0:
                running.cancel()
        with suppress(asyncio.CancelledError):
            await running

    runner.handle_sigterm = note  # type: ignore[method-assign]
    for number in numbers:
        signal.signal(number, note)
    try:
        asyncio.run(run_until_a_signal())
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _mark_killed_runs(deployment: UUID, output: str) -> None:
    """Mark dead runs as crashed.

    A run that died with its machine stays Running, and would hold the one slot for minutes.
    """
    unfinished = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, "state": unfinished})
    with get_client(sync_client=True) as client, suppress(OutputBusyError):
        if runs := client.read_flow_runs(flow_run_filter=wanted):
            with output_lock(output):
                for run in runs:
                    client.set_flow_run_state(run.id, Crashed(message="Its process is gone."), force=True)
