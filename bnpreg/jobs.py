"""Runs independent fits here or on an executor, and keeps each one's result or error."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import cloudpickle
import numba
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from threadpoolctl import threadpool_limits

MOST_WORKERS = 8  # each holds its own PyMC and its own trace

# PyTensor's configuration and BLAS's thread count belong to the process, so threads take turns.
_TURN = threading.Lock()


class _Interrupt(BaseException):
    """Ctrl-C, under a name that PyMC does not catch."""


def uncatchable(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with any KeyboardInterrupt hidden from PyMC until `interruptible` ends."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            raise _Interrupt from None

    return call


@contextmanager
def interruptible() -> Iterator[None]:
    """`pm.sample` takes Ctrl-C to end one chain early. In here it ends everything."""
    with ExitStack() as stack:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(handler):
            signal.signal(signal.SIGINT, uncatchable(handler))
            stack.callback(signal.signal, signal.SIGINT, handler)
        try:
            yield
        except _Interrupt:
            raise KeyboardInterrupt from None


@contextmanager
def _pool(workers: int) -> Iterator[Executor]:
    """After Ctrl-C, a pool would wait for the jobs that it has begun."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    with _TURN, threadpool_limits(limits=1):
        return function(*arguments)


def _run_pickled(function: bytes, *arguments: Any) -> Any:
    return _run(cloudpickle.loads(function), *arguments)


def run_jobs(
    jobs: Sequence[tuple], executor: Executor | None, cores: int | None, progressbar: bool
) -> list[Any]:
    """Each job's result, or the exception that it raised, in the jobs' order.

    A job is a function and then its arguments. The function may be a closure, which only
    cloudpickle can send. Without an executor, up to `cores` processes share the jobs.
    """
    results: list[Any] = [None] * len(jobs)
    with ExitStack() as stack:
        if cores is None:
            cores = min(numba.config.NUMBA_NUM_THREADS, MOST_WORKERS)
        if executor is None and cores != 1:
            executor = stack.enter_context(_pool(min(cores, len(jobs))))
        ready: Iterator[tuple[int, Callable[[], Any]]]
        if executor is None:
            ready = enumerate(partial(_run, *job) for job in jobs)
        else:
            futures = {}
            for position, (function, *arguments) in enumerate(jobs):
                future = executor.submit(_run_pickled, cloudpickle.dumps(function), *arguments)
                futures[future] = position
                stack.callback(future.cancel)
            ready = ((futures[future], future.result) for future in as_completed(futures))

        # The bar has a thread, so it starts only after the workers have forked.
        columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
        bar = stack.enter_context(Progress(*columns)) if progressbar else Progress(disable=True)
        for position, result in bar.track(ready, len(jobs), description="Fitting folds"):
            try:
                results[position] = result()
            except Exception as error:
                results[position] = error
    return results
