"""BLAS is on one thread for as long as any thread works, and is then put back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from featcore._base.threads import _blas, serial_blas


def counts():
    return {library["num_threads"] for library in _blas().info()}


def counts_inside():
    with serial_blas():
        return counts()


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_the_limit_holds_on_any_thread_whichever_set_it_last():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            assert counts_inside() == {1} and counts() == {2}
            assert pool.submit(counts_inside).result() == {1} and counts() == {2}


def test_the_last_thread_to_leave_puts_it_back():
    entered, left = threading.Event(), threading.Event()

    def stay():
        with serial_blas():
            entered.set()
            left.wait()
            return counts()

    with ThreadPoolExecutor(1) as pool:
        with serial_blas():
            staying = pool.submit(stay)
            entered.wait()
        left.set()
        assert staying.result() == {1} and counts() == {2}
        with threadpool_limits(1, "blas"):  # and the program's own limits still work
            assert counts() == {1}
