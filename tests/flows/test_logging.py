import logging
import threading
from types import SimpleNamespace


def test_a_line_from_another_thread_is_logged_under_the_runs_settings(monkeypatch):
    from featflows import flow  # noqa: I001  (first, since it turns Prefect's telemetry off)
    from prefect.settings import PREFECT_LOGGING_TO_API_ENABLED as TO_API, temporary_settings

    seen = []
    run_log = SimpleNamespace(log=lambda level, form, text: seen.append((text, TO_API.value())))
    monkeypatch.setattr(flow, "get_run_logger", lambda: run_log)
    with temporary_settings({TO_API: False}), flow._logging_to_prefect():
        thread = threading.Thread(target=logging.getLogger("featpipe").info, args=["working"])
        thread.start()
        thread.join()
    assert seen == [("working", False)]
