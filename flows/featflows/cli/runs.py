"""The commands that make, schedule and manage an output's versions."""

import json
from pathlib import Path
from typing import Annotated

import typer

import featcore
from featflows.cli.options import Direct, RunToml, Scheduler, Tls, WorkerCount

_DAMAGED, _REJECTED = 2, 3

Output = Annotated[str, typer.Argument(help="A run's output folder, or its run file.")]


def demo(
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path("featcore-demo"),
    workers: WorkerCount = None,
    direct: Direct = False,
) -> None:
    """Learn a dictionary from sample photos. Nothing is downloaded."""
    from featflows._demo import demo_run_file

    with demo_run_file(output) as run_file:
        run(run_file, workers, direct=direct)


def run(
    run_file: RunToml,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    direct: Direct = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Use no earlier work, and start from no earlier model.")
    ] = False,
) -> None:
    """Learn what a run file describes, and publish the model. It goes on from where a stopped run was."""
    _check_one_cluster(workers, scheduler)
    from featflows._launch import launch

    output, metrics = launch(run_file, workers, scheduler, direct, fresh)
    from featflows._summaries import outcome, summary
    from featpipe._report import rejection

    if "unchanged" not in metrics:
        print(summary(metrics))
    print(outcome(output, metrics))
    if rejection(metrics):
        raise typer.Exit(_REJECTED)


def sweep(
    run_file: RunToml,
    assignments: Annotated[
        list[str],
        typer.Option(
            "--set",
            metavar="KEY=A,B",
            help="Values to try, such as learner.n_components=256,1024. Repeat it for each key.",
        ),
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DIR", help="Default: the run's output with -sweep added.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    direct: Direct = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Use no earlier sweep's work.")] = False,
) -> None:
    """Learn a model for each combination of settings, and recommend one. Nothing is published."""
    _check_one_cluster(workers, scheduler)
    from featflows._launch import launch_sweep

    results = launch_sweep(run_file, assignments, output, workers, scheduler, direct, fresh)
    from featflows._summaries import sweep_lines

    print("\n".join(sweep_lines(results)))


def serve(
    run_file: RunToml,
    cron: Annotated[str | None, typer.Option(metavar="TIMES", help='Such as "0 2 * * *", for 2 a.m. each day.')] = None,
    every: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30m, 6h or 1d, starting now.")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="NAME", help="The time zone of --cron. Default: this machine's.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Run a run file on a schedule, until this process is stopped."""
    _check_one_cluster(workers, scheduler)
    from featflows._schedule import schedule_of
    from featflows._schedule import serve as serve_schedule

    serve_schedule(run_file, schedule_of(cron, every, timezone), workers, scheduler)


def versions(
    output: Output,
    keep: Annotated[int | None, typer.Option(min=1, metavar="N", help="First remove old versions, keeping N.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with settings, packages and metrics.")] = False,
) -> None:
    """List the versions of an output."""
    import featpipe
    from featflows._summaries import as_table

    found = featpipe.versions(output, keep)
    print(json.dumps(found, indent=2) if as_json else "\n".join(as_table(found)))


def verify(output: Output, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Check an output's files, and say what is damaged. The next run repairs what it can."""
    import featpipe
    from featflows._summaries import damage_lines

    found = featpipe.verify(output)
    print(json.dumps(found, indent=2) if as_json else "\n".join(damage_lines(found)))
    if found:
        raise typer.Exit(_DAMAGED)


def rollback(
    output: Output,
    version: Annotated[
        int | None, typer.Argument(min=1, help="The version's number. Default: the last good one before the current.")
    ] = None,
) -> None:
    """Publish an earlier version again, or one that failed the gate."""
    import featpipe

    print(f"Version {featpipe.rollback(output, version)} is the current one")


def _check_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise featcore.InputError("give either --workers to start a cluster, or --scheduler to join one, not both")
