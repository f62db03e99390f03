"""A child that is forked while another thread works can work too."""

import os
import signal
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_limits

import featcore as fc
from featcore._base import cached_property, serial_blas, threads
from featcore._coding import PreparedCoder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_a_child(check):
    """Return whether the check was true in a forked child. One that hangs is ended by its alarm."""
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@contextmanager
def paused_in(work):
    """Run ``work(pause)`` on another thread, which stays in ``pause`` meanwhile. In a child it does not wait."""
    reached, resume, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(seconds=None):
        if os.getpid() == parent:
            reached.set()
            resume.wait(seconds)

    (thread := threading.Thread(target=work, args=[pause])).start()
    reached.wait()
    try:
        yield
    finally:
        resume.set()
        thread.join()


def encodes():
    return fc.encode([[3.0, 0, 1]], np.eye(3), fc.OMP(1)).toarray().tolist() == [[3, 0, 0]]


def blas_threads():
    return {library["num_threads"] for library in threads._blas().info()}


@pytest.mark.parametrize("lock", [threads._lock, global_compiler_lock], ids=["blas", "numba"])
def test_a_fork_waits_for_what_the_whole_process_shares(lock):
    def hold(pause):
        with lock:
            pause(0.1)

    def takes_it_on_each_thread():
        with lock:
            pass
        (thread := threading.Thread(target=lambda: (lock.acquire(), lock.release()))).start()
        thread.join()
        return encodes()

    assert encodes()
    with paused_in(hold):
        assert in_a_child(takes_it_on_each_thread)


def test_a_child_gets_its_blas_threads_back():
    def work(pause):
        with serial_blas():
            pause()

    def is_limited_only_inside():
        with serial_blas():
            inside = blas_threads()
        return (inside, blas_threads()) == ({1}, {2})

    with threadpool_limits(2, "blas"), paused_in(work):
        assert in_a_child(lambda: blas_threads() == {2} and is_limited_only_inside())
        with serial_blas():
            assert in_a_child(lambda: blas_threads() == {1})


def test_a_child_prepares_a_coder_that_a_lost_thread_had_begun():
    pauses = []

    @dataclass(frozen=True)
    class Slow(fc.Coder):
        def prepare(self, atoms):
            pauses[0]()
            return lambda rows, mask=None: rows

    prepared = PreparedCoder(np.eye(2), Slow())
    with paused_in(lambda pause: (pauses.append(pause), prepared.code(np.eye(2)))):
        assert in_a_child(lambda: prepared.code(np.eye(2)).data.tolist() == [1, 1])


def test_a_child_computes_a_property_that_a_lost_thread_had_begun():
    @dataclass
    class Lazy:
        pause: object

        @cached_property
        def value(self):
            self.pause()
            return []

    with paused_in(lambda pause: Lazy(pause).value):
        assert in_a_child(lambda: (other := Lazy(list)).value is other.value)
