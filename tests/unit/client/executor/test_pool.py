import concurrent.futures
import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor
from pathlib import Path

import pytest
from aiohttp import web

from kyarn.client.executor import CallFailed, dispatcher
from kyarn.store.server import relay
from tests.unit.client.fake_operator import TIMEOUT_SECONDS, wait_until


def count_requests(cluster, method, prefix):
    return sum(request[0] == method and request[1].startswith(prefix) for request in cluster.store.requests)


def submit_as_one_batch(pool, *calls):
    """After many short calls, a worker takes several at once. The lock keeps it from taking the first one alone."""
    assert list(pool.map(abs, range(300))) == list(range(300))
    with pool._lock:
        return [pool.submit(*call) for call in [(abs, 0), *calls]][1:]


def test_closures_keywords_variables_and_files_reach_the_call(cluster):
    offset = 10
    files = [{"name": "helper.py", "content": "FACTOR = 3"}]
    with cluster.create_executor(env={"BASE": "100"}, files=files) as pool:
        future = pool.submit(
            lambda a, *, fn: a * __import__("helper").FACTOR + fn + offset + int(os.getenv("BASE")), 1, fn=2
        )
    assert future.result(0) == 115
    assert (cluster.store.list_keys(), cluster.operator.containers) == ([], {})


def test_map_keeps_order_and_uploads_a_large_function_once(cluster):
    table = os.urandom(200_000)
    with cluster.create_executor(max_workers=2) as pool:
        results = pool.map(lambda index, times: table[index] * times, range(7), range(9), chunksize=3)
        assert list(results) == [table[index] * index for index in range(7)]
    assert count_requests(cluster, "PUT", "/v1/uploads") == 1
    assert cluster.operator.granted <= 2


def test_map_reads_only_a_buffer_ahead_of_its_results(cluster):
    numbers = iter(range(-100, 0))
    with cluster.create_executor() as pool:
        with pytest.raises(ValueError, match="buffersize"):
            pool.map(abs, numbers, buffersize=0)
        results = pool.map(abs, numbers, chunksize=2, buffersize=2)
        assert [next(results) for _ in range(5)] == [100, 99, 98, 97, 96]
        assert next(numbers) == -90


def test_an_exception_has_its_remote_traceback_even_if_it_cannot_be_unpickled(cluster):
    class UnpicklableError(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def fail(error):
        raise error()

    with cluster.create_executor() as pool:
        plain = pool.submit(fail, lambda: KeyError("key"))
        unloadable = pool.submit(fail, lambda: UnpicklableError("a", "b"))
        undumpable = pool.submit(fail, lambda: ValueError(threading.Lock()))
        bad_result = pool.submit(lambda: threading.Lock())  # noqa: PLW0108
        exiting = pool.submit(sys.exit, 3)
    assert repr(plain.exception()) == "KeyError('key')"
    assert "in fail" in str(plain.exception().__cause__)
    for future, expected_text in (unloadable, "UnpicklableError: ab"), (undumpable, "ValueError: <unlocked"):
        assert isinstance(future.exception(), CallFailed) and expected_text in str(future.exception())
        assert "in fail" in str(future.exception().__cause__)
    assert "cannot pickle" in str(bad_result.exception())
    assert exiting.exception().code == 3


def test_a_process_that_dies_fails_only_its_own_call(cluster):
    with cluster.create_executor(max_workers=1) as pool:
        futures = [pool.submit(os._exit, 9), pool.submit(os._exit, 0), pool.submit(abs, -1)]
        with pytest.raises(TypeError, match="cannot pickle"):
            pool.submit(abs, threading.Lock())
    assert "exit status 9" in str(futures[0].exception())
    assert "exited before the call returned" in str(futures[1].exception())
    assert futures[2].result() == 1


def test_a_lost_container_runs_its_call_again(cluster):
    marker = cluster.directory / "started"
    with cluster.create_executor() as pool:
        future = pool.submit(lambda: 32 if marker.exists() else (marker.touch(), time.sleep(60)))
        wait_until(marker.exists)
        cluster.operator.complete(next(iter(cluster.operator.launches)), -102)
        assert future.result(TIMEOUT_SECONDS) == 32
    assert len(cluster.operator.launches) == 2


def test_cancelled_calls_never_run_and_release_their_waiters(cluster):
    pool, marker = cluster.create_executor(max_workers=1), cluster.directory / "finish"

    def wait_for_marker():
        while not marker.exists():
            time.sleep(0.01)
        return 0

    first, second, third = (pool.submit(wait_for_marker) for _ in range(3))
    wait_until(first.running)
    assert not first.cancel() and second.cancel()
    assert concurrent.futures.wait([second], TIMEOUT_SECONDS).done == {second}
    with pytest.raises(concurrent.futures.TimeoutError):
        next(pool.map(abs, [1, 2], timeout=0.01))
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    marker.touch()
    pool.shutdown()
    assert (first.result(0), third.cancelled(), len(cluster.operator.launches)) == (0, True, 1)


def test_ctrl_c_stops_the_calls_and_leaves_the_master_usable(cluster):
    with contextlib.suppress(KeyboardInterrupt), cluster.create_executor(max_workers=1) as pool:
        with pytest.raises(RuntimeError, match="already has an Executor"):
            cluster.create_executor()
        first, second = pool.submit(time.sleep, 60), pool.submit(abs, 2)
        wait_until(first.running)
        raise KeyboardInterrupt
    assert isinstance(first.exception(0), BrokenExecutor) and second.cancelled()
    wait_until(lambda: not cluster.operator.containers)
    with cluster.create_executor() as pool:
        assert pool.submit(abs, -3).result(TIMEOUT_SECONDS) == 3


@pytest.mark.parametrize(("profile", "cause"), [(None, "AttemptNotFound"), ("absent", "there is no profile")])
def test_a_killed_application_or_a_rejected_ask_fails_every_call(cluster, profile, cause):
    cluster.operator.set(capacity=0)
    with cluster.create_executor(profile=profile) as pool:
        future = pool.submit(abs, 1)
        cluster.operator.set(ended=profile is None)
        with pytest.raises(BrokenExecutor, match=cause):
            future.result(TIMEOUT_SECONDS)
        with pytest.raises(BrokenExecutor, match=cause):
            pool.submit(abs, 1)


def test_one_worker_serves_many_calls_in_few_requests(cluster):
    with cluster.create_executor(max_workers=1) as pool:
        futures = [pool.submit(lambda number: (number, os.getpid()), number) for number in range(2000)]
    numbers, pids = zip(*(future.result() for future in futures), strict=True)
    assert (numbers, len(set(pids))) == (tuple(range(2000)), 1)
    assert count_requests(cluster, "POST", "/worker") < 1000
    assert [process.returncode for process in cluster.processes.values()] == [0]


def test_max_tasks_per_child_replaces_the_container(cluster):
    with cluster.create_executor(max_workers=1, max_tasks_per_child=3) as pool:
        container_ids = list(pool.map(os.getenv, ["KYARN_CONTAINER_ID"] * 7))
    assert [len(list(group)) for _, group in itertools.groupby(container_ids)] == [3, 3, 1]


def test_calls_see_the_globals_that_the_initializer_set_once_in_each_worker(cluster):
    script = {"__name__": "__main__"}
    source = """
model, loads, scale = None, [], 1
def load_model(name):
    global model
    model = name
    loads.append(name)
def predict(number):
    return model, len(loads), number * scale
"""
    exec(source, script)
    with cluster.create_executor(initializer=script["load_model"], initargs=["m"], max_tasks_per_child=2) as pool:
        assert list(pool.map(script["predict"], range(3))) == [("m", 1, 0), ("m", 1, 1), ("m", 1, 2)]
        script["scale"] = 10
        assert pool.submit(script["predict"], 2).result() == ("m", 1, 20)


def test_an_initializer_that_raises_breaks_the_executor(cluster):
    with cluster.create_executor(initializer=int, initargs=["x"]) as pool:
        future = pool.submit(abs, 1)
    with pytest.raises(BrokenExecutor, match=r"the initializer failed: ValueError.*'x'"):
        future.result(0)


def test_a_worker_that_cannot_start_fails_calls_with_its_diagnostics(cluster):
    with cluster.create_executor(python="false") as pool:
        futures = [pool.submit(abs, number) for number in range(3)]
    assert [repr(future.exception()) for future in futures] == ["CallFailed('exit status 1')"] * 3


def test_a_crash_in_a_batch_runs_no_other_call_twice(cluster):
    log = cluster.directory / "log"
    with cluster.create_executor(max_workers=1) as pool:
        before, crash, after = submit_as_one_batch(
            pool, (os.system, f"echo 1 >>{log}"), (os._exit, 9), (os.system, f"echo 2 >>{log}")
        )
    assert (before.result(), repr(crash.exception()), after.result()) == (0, "CallFailed('exit status 9')", 0)
    assert log.read_text() == "1\n2\n"


def test_a_call_that_kills_its_whole_container_is_the_only_one_to_fail(cluster):
    with cluster.create_executor(max_workers=1) as pool:
        before, crash, after = submit_as_one_batch(pool, (abs, -1), (os.killpg, 0, signal.SIGKILL), (abs, -2))
    assert (before.result(), type(crash.exception()), after.result()) == (1, CallFailed, 2)


def test_a_slow_call_delays_neither_earlier_outcomes_nor_later_calls(cluster):
    marker = cluster.directory / "finish"

    def wait_for_marker():
        while not marker.exists():
            time.sleep(0.01)

    with cluster.create_executor(max_workers=2) as pool:
        slow_call_first = [(abs, -1), (wait_for_marker,), *[(abs, -2)] * 20]
        before, slow, *after = submit_as_one_batch(pool, *slow_call_first)
        try:
            assert [future.result(TIMEOUT_SECONDS) for future in (before, *after)] == [1] + [2] * 20
            assert not slow.done()
        finally:
            marker.touch()


def test_a_worker_that_is_killed_while_idle_loses_no_call(cluster):
    with cluster.create_executor(max_workers=1) as pool:
        pid = pool.submit(os.getpid).result(TIMEOUT_SECONDS)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: ") Z " in Path(f"/proc/{pid}/stat").read_text())
        assert pool.submit(os.getpid).result(TIMEOUT_SECONDS) != pid


def test_an_idle_worker_is_released(cluster, monkeypatch):
    monkeypatch.setattr(dispatcher, "IDLE_TIMEOUT_SECONDS", 0.1)
    with cluster.create_executor() as pool:
        first_pid = pool.submit(os.getpid).result(TIMEOUT_SECONDS)
        wait_until(lambda: not cluster.operator.containers)
        assert pool.submit(os.getpid).result(TIMEOUT_SECONDS) != first_pid


def test_a_large_argument_is_sent_once_and_each_call_gets_its_own_copy(cluster):
    def reverse_buffer(index, buffer, same_buffer):
        buffer.reverse()
        return index, same_buffer

    data = bytearray(os.urandom(5 << 20))
    with cluster.create_executor(max_workers=1) as pool:
        futures = [pool.submit(reverse_buffer, index, data, data) for index in range(3)]
    assert [future.result() for future in futures] == [(index, data[::-1]) for index in range(3)]
    assert (count_requests(cluster, "PUT", "/v1/uploads"), count_requests(cluster, "GET", "/worker")) == (1, 1)
    assert cluster.store.create_client().usage()[0] < 1 << 20


def test_lost_messages_and_a_restart_of_the_store_run_each_call_once(cluster, monkeypatch):
    monkeypatch.setattr(relay, "WAIT_SECONDS", 0.05)
    request_numbers = itertools.count()

    async def drop_messages(request, handler):
        if (number := next(request_numbers)) % 7 == 3:
            return web.Response(status=503)
        if number % 11 == 5:
            request.transport.abort()  # the store still handles what it has read
        return await handler(request)

    log, cluster.store.interceptor = cluster.directory / "log", drop_messages
    with cluster.create_executor(max_workers=2) as pool:
        futures = [pool.submit(os.system, f"sleep 0.02; echo {number} >>{log}") for number in range(40)]
        futures[10].result(TIMEOUT_SECONDS)
        cluster.store.restart()
    assert [future.result() for future in futures] == [0] * 40
    assert sorted(map(int, log.read_text().split())) == list(range(40))
