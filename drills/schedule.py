"""``featcore serve`` against a real Prefect server: three runs, and two that are killed in between."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import httpx

import featpipe
from drills.common import Command, environment, photos_in, run_file
from featpipe._report import changes
from tests.servers import deployed, family_of, free_ports, make_secrets, wait_until


@contextmanager
def prefect_server(home: Path) -> Iterator[httpx.Client]:
    """As ``deploy/`` starts it. It sets the variables of its clients."""
    port, tls = free_ports(1)[0], make_secrets(home / "secrets")
    password, url = (home / "secrets" / "env").read_text().strip().partition("=")[2], f"http://127.0.0.1:{port}/api"
    variables = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password, "PREFECT_HOME": home / "prefect"}
    with (
        environment({**variables, "FEATCORE_TLS": tls, "no_proxy": "127.0.0.1"}),
        deployed("prefect-server", home, "--port", port, "--no-ui") as server,
        httpx.Client(base_url=url, auth=("featcore", password.partition(":")[2])) as api,
    ):
        wait_until(lambda: any(each.net_connections() for each in family_of(server.process.pid)))
        wait_until(lambda: _answers(api))
        assert httpx.post(f"{url}/flow_runs/filter").status_code == 401
        yield api


def _answers(api: httpx.Client) -> bool:
    try:
        return api.get("/health").is_success
    except httpx.TransportError:
        return False


def flow_runs(api: httpx.Client) -> list[dict[str, Any]]:
    """Those that were due, in order."""
    found = api.post("/flow_runs/filter", json={"sort": "EXPECTED_START_TIME_ASC"}).json()
    return [each for each in found if each["state_type"] != "SCHEDULED"]


def show(api: httpx.Client) -> None:
    for each in flow_runs(api):
        print(f"{each['expected_start_time'][11:19]} {each['state_name']}, {each['total_run_time']:.1f} s")


def run(home: Path) -> None:
    file = run_file(home, home / "out", more="[warm_start]\n")
    with prefect_server(home) as api:
        serve = Command("serve", file, "--every", "40s")
        try:
            assert serve.until("Version 1 is published") and serve.until("Nothing is new"), serve.said
            for name in ("moon.png", "page.png", "text.png", "coins.png"):
                shutil.copy(str(files("skimage") / "data" / name), photos_in(home))
            assert serve.until("splitting: started"), serve.said
            runner = family_of(serve.process.pid)[0]
            next(child for child in runner.children() if child.children()).kill()  # the run's own process
            assert serve.until("learning: started"), serve.said
            for member in family_of(serve.process.pid):  # as if the machine had lost power
                member.kill()
            serve = Command("serve", file, "--every", "40s")
            assert serve.until("Version 2 is published") and serve.until("Finished in state"), serve.said
        finally:
            serve.process.terminate()
        serve.finish(128 + signal.SIGTERM)
        show(api)
        states = [each["state_name"] for each in flow_runs(api) if each["state_type"] != "CANCELLED"]
    assert states == ["Completed", "Completed", "Crashed", "Crashed", "Completed"], states
    second = featpipe.versions(home / "out")[1]
    assert second["current"] and second["started_from"] == 1 and second["metrics"]["source"]["files"] == 13
    print(changes(second["metrics"]))
