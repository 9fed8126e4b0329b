"""A thread pool for functions that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int, on_exit: Callable[[], object] | None = None
) -> Iterator[R]:
    """Map `function` over `items` with bounded prefetching. `Executor.map(buffersize=)` needs Python 3.14."""
    pool = ThreadPoolExecutor(worker_count)
    pending_futures: deque[Future[R]] = deque()
    try:
        for item in items:
            pending_futures.append(pool.submit(function, item))
            if len(pending_futures) > 2 * worker_count:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        if on_exit:
            on_exit()
