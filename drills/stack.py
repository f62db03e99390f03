"""The four services of the Compose stack and its deployment, as plain processes. The first run is killed."""

from contextlib import ExitStack
from pathlib import Path

from drills.common import environment, run_file, undisturbed
from drills.schedule import flow_runs, prefect_server, show
from tests.files import results_in
from tests.servers import deployed, family_of, free_ports, listening, wait_until


def run(home: Path) -> None:
    expected, port = undisturbed(home)[0], free_ports(1)[0]
    variables = {"FEATCORE_SCHEDULER": f"tls://127.0.0.1:{port}", "FEATCORE_CRON": "* * * * *"}
    with ExitStack() as stack:
        api = stack.enter_context(prefect_server(home))
        stack.enter_context(environment({**variables, "FEATCORE_RUN_FILE": run_file(home, home / "out")}))
        roles = ("dask-scheduler", "--port", port), ("dask-worker", "--nworkers", 2), ("prefect-worker",)
        services = [stack.enter_context(deployed(role, home, *flags)) for role, *flags in roles]
        wait_until(lambda: "learning: started" in services[-1].log.read_text(), 300)
        services[-1].kill()  # with its run, as if the machine had lost power
        services[-1].start()
        wait_until(lambda: sum(each["state_name"] == "Completed" for each in flow_runs(api)) > 1, 1200)
        show(api)
        assert {each.ip for one in services for each in listening(family_of(one.process.pid))} == {"127.0.0.1"}
    assert results_in(home / "out") == expected
    print("The deployment gave the local result, and the server refused a client without the password.")
