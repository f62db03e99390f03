"""A list of tasks whose results are kept as they come, so that a later run does only the rest."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from featcore._base import DamagedFileError
from featpipe._base import reporting_damage
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.workers import Workers
from featpipe._resume import checkpoints

T = TypeVar("T")


def run_resumable(
    context: StageContext,
    name: str,
    calls: Sequence[Callable[..., T]],
    amounts: Sequence[int],
    read_back: Callable[[int], Any] | None = None,
    on_safe: Callable[[int], None] | None = None,
    before_rest: Callable[[int], None] | None = None,
    common: Sequence[Any] = (),
) -> Iterator[T]:
    """Run tasks as `StageContext.each` does, and checkpoint their results.

    The same ``name``, in one stage, must mean the same calls.

    An earlier run's task counts as done only if a worker can ``read_back`` what it wrote, given its number.
    ``before_rest`` hears how many those are, and ``on_safe`` how many are done and noted.
    """
    workers, kept, done = context.workers, context.checkpoints, 0
    while done < len(calls) and (page := kept.load(f"{name}-{done}")):
        n_whole = (
            count_whole(workers, [partial(read_back, done + at) for at in range(len(page))]) if read_back else len(page)
        )
        yield from page[:n_whole]
        context.progress.advance(sum(amounts[done : done + n_whole]))
        done += n_whole
        if n_whole < len(page):
            break
    if before_rest:
        before_rest(done)
    page, begun = [], time.monotonic()
    for result in context.each(name.partition("-")[0], calls[done:], amounts[done:], *common):
        page.append(result)
        kept.offer(f"{name}-{done}", page.copy(), on_safe and partial(on_safe, done + len(page)))
        if time.monotonic() - begun > checkpoints.INTERVAL:
            done, page, begun = done + len(page), [], time.monotonic()
        yield result


def count_whole(workers: Workers, reads: Sequence[Callable[[], Any]]) -> int:
    """Count how many of these come before the first that meets damage."""
    found = workers.each("verify", [partial(_is_whole, read) for read in reads])
    return [*found, False].index(False)


def _is_whole(read: Callable[[], Any]) -> bool:
    try:
        with reporting_damage("a checkpoint"):
            read()
    except DamagedFileError:
        return False
    return True
