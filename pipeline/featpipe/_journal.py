"""A list of tasks whose results are kept as they come, so that a later run does only the rest."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from featpipe import _checkpoints
from featpipe._formats.base import Unreadable, reading
from featpipe._workers import Workers

T = TypeVar("T")


def each_once(
    workers: Workers,
    name: str,
    calls: Sequence[Callable[[], T]],
    amounts: Sequence[int],
    read_back: Callable[[int], Any] | None = None,
    on_safe: Callable[[int], None] | None = None,
    before_rest: Callable[[int], None] | None = None,
) -> Iterator[T]:
    """As `Workers.each`. The same ``name``, in one stage, must mean the same calls.

    An earlier run's task counts as done only if a worker can ``read_back`` what it wrote, given its number.
    ``before_rest`` hears how many those are, and ``on_safe`` how many are done and noted.
    """
    kept, done = workers.checkpoints, 0
    while done < len(calls) and (page := kept.load(f"{name}-{done}")):
        n_whole = (
            count_whole(workers, [partial(read_back, done + at) for at in range(len(page))]) if read_back else len(page)
        )
        yield from page[:n_whole]
        workers.on_progress(sum(amounts[done : done + n_whole]))
        done += n_whole
        if n_whole < len(page):
            break
    if before_rest:
        before_rest(done)
    page, begun = [], time.monotonic()
    for result in workers.each(name.partition("-")[0], calls[done:], amounts[done:]):
        page.append(result)
        kept.offer(f"{name}-{done}", page.copy(), on_safe and partial(on_safe, done + len(page)))
        if time.monotonic() - begun > _checkpoints.INTERVAL:
            done, page, begun = done + len(page), [], time.monotonic()
        yield result


def count_whole(workers: Workers, reads: Sequence[Callable[[], Any]]) -> int:
    """How many of these come before the first that meets damage."""
    found = workers.each("verify", [partial(_is_whole, read) for read in reads], [0] * len(reads))
    return [*found, False].index(False)


def planned_tasks(workers: Workers) -> int:
    """`Workers.n_tasks`, as it was when this stage's work was first shared out."""
    return workers.checkpoints.once("tasks", lambda: workers.n_tasks)


def _is_whole(read: Callable[[], Any]) -> bool:
    try:
        with reading("a checkpoint"):
            read()
    except Unreadable:
        return False
    return True
