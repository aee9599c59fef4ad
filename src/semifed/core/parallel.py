"""Work on threads, for libraries that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

# Results are used in order, so each thread may run this many jobs ahead of the oldest.
JOBS_IN_FLIGHT = 4


def in_order[T, R](
    pool: Executor, function: Callable[[T], R], jobs: Iterable[T], threads: int
) -> Iterator[R]:
    """Like `pool.map`, but it holds only a few jobs and results at a time."""
    pending: deque[Future[R]] = deque()
    for job in jobs:
        pending.append(pool.submit(function, job))
        if len(pending) == JOBS_IN_FLIGHT * threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def ordered_map[T, R](
    function: Callable[[T], R],
    jobs: Iterable[T],
    threads: int,
    initializer: Callable[[], None] | None = None,
) -> Iterator[R]:
    pool = ThreadPoolExecutor(threads, initializer=initializer)
    try:
        yield from in_order(pool, function, jobs, threads)
    finally:
        pool.shutdown(cancel_futures=True)
