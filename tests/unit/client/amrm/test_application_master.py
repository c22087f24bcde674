import asyncio
import contextlib
import random
import threading
import time

import pytest

from kyarn import ApplicationMaster, AsyncApplicationMaster, AttemptEnded, Launch, MasterError
from kyarn.endpoint import ExponentialBackoff
from tests.unit.client.fake_operator import TIMEOUT_SECONDS, FakeOperator, wait_until


@pytest.fixture(autouse=True)
def _short_delays(monkeypatch):
    monkeypatch.setattr("kyarn.client.amrm.heartbeat._BACKOFF", ExponentialBackoff(0.001, 0.004))
    monkeypatch.setattr("kyarn.client.amrm.heartbeat._REPORT_DELAY_SECONDS", 0.02)


@pytest.fixture
def operator():
    return FakeOperator()


@pytest.fixture
def master(operator):
    with contextlib.closing(ApplicationMaster(operator)) as master:
        master.register()
        yield master
    operator.set(ended=True)


def allocate_containers(master, count=1, **ask):
    master.ask(count, **ask)
    return [container.id for container in master.poll(TIMEOUT_SECONDS).allocated]


@pytest.mark.parametrize("seed", range(20))
def test_each_grant_and_completion_is_delivered_once_despite_faults_and_restarts(operator, master, seed):
    generator = random.Random(seed)
    operator.injected_faults.extend(generator.choices([None, "request", "reply", "proxy"], [6, 1, 2, 1], k=500))
    operator.set(capacity=4, on_start=lambda launch: operator.complete(launch.id, 0))
    granted, ended = [], []
    master.ask(30)
    while len(ended) < 30:
        events = master.poll(TIMEOUT_SECONDS)
        assert events
        if generator.random() < 0.2:
            operator.restart()
        master.start(*(Launch(container.id, "true") for container in events.allocated))
        granted += [container.id for container in events.allocated]
        ended += [status.id for status in events.completed]
    assert sorted(granted) == sorted(ended) == sorted(operator.launches)
    assert operator.granted == 30


def test_undelivered_grants_count_against_the_next_ask(operator, master):
    master.ask(3)
    wait_until(lambda: operator.granted == 3)
    master.ask(5)
    wait_until(lambda: operator.granted == 5)
    granted = []
    while len(granted) < 5:
        granted += master.poll(TIMEOUT_SECONDS).allocated
    assert not master.poll(0.05)
    assert operator.granted == 5


def test_surplus_grants_are_released_without_being_delivered(operator, master):
    master.ask(3)
    wait_until(lambda: operator.granted == 3)
    (kept,) = allocate_containers(master, 1)
    wait_until(lambda: list(operator.containers) == [kept])
    assert not master.poll(0.05)


def test_asks_releases_blacklist_and_reports_are_resent_after_a_restart(operator, master):
    released, vanished = allocate_containers(master, 2)
    operator.set(capacity=0)
    master.ask(4, priority=1, request_id=7)
    master.blacklist(add=["a", "b"])
    master.blacklist(remove="b")
    master.report(0.5, checkpoint="saved")
    wait_until(lambda: operator.checkpoint and operator.blacklist == {"a"})
    operator.set(is_down=True, checkpoint=None)
    operator.restart()
    del operator.containers[vanished]
    master.release(released)
    assert not master.poll(0.05)
    operator.set(is_down=False)
    ended = {}
    while len(ended) < 2:
        ended |= {status.id: status.lost for status in master.poll(TIMEOUT_SECONDS).completed}
    assert ended == {released: True, vanished: True}
    assert (operator.asks, operator.blacklist, operator.checkpoint) == ({(1, 7): 4}, {"a"}, "saved")


def test_an_ask_from_another_thread_wakes_a_long_poll(operator, master):
    threading.Thread(target=lambda: wait_until(lambda: operator.is_long_polling) and master.ask(1)).start()
    assert len(master.poll(TIMEOUT_SECONDS / 2).allocated) == 1
    assert operator.calls["wake"] == 1


def test_wake_ends_a_poll(operator, master):
    threading.Thread(target=lambda: wait_until(lambda: operator.is_long_polling) and master.wake()).start()
    assert not master.poll()


def has_stopped_heartbeats(operator):
    """Whether no allocate arrives for 200 ms. The operator's `max_wait_seconds` must be 0.01."""
    initial_count = operator.calls["allocate"]
    time.sleep(0.2)
    return operator.calls["allocate"] == initial_count


def test_heartbeats_are_sent_only_for_a_call_a_poll_or_keep_alive(operator, master):
    operator.set(max_wait_seconds=0.01)
    assert has_stopped_heartbeats(operator) and operator.calls["allocate"] == 0
    master.report()
    wait_until(lambda: operator.calls["allocate"] == 1)
    assert has_stopped_heartbeats(operator)

    threading.Thread(target=lambda: wait_until(lambda: operator.calls["allocate"] > 5) and master.wake()).start()
    master.poll()
    wait_until(lambda: has_stopped_heartbeats(operator))

    initial_count = operator.calls["allocate"]
    with master.keep_alive(TIMEOUT_SECONDS):
        wait_until(lambda: operator.calls["allocate"] > initial_count + 5)
    wait_until(lambda: has_stopped_heartbeats(operator))
    with master.keep_alive(0.05):
        wait_until(lambda: has_stopped_heartbeats(operator))


def test_a_rejected_ask_is_raised_once_and_the_other_changes_are_resent(operator, master):
    (container_id,) = allocate_containers(master)
    with master._heartbeat.lock_requests():
        master.ask(1, profile="absent")
        master.release(container_id)
    with pytest.raises(MasterError, match="InvalidResourceRequestException: there is no profile"):
        master.poll(TIMEOUT_SECONDS)
    assert [status.id for status in master.poll(TIMEOUT_SECONDS).completed] == [container_id]
    assert len(allocate_containers(master)) == 1


def test_invalid_input_raises_in_the_caller(master):
    with pytest.raises(MasterError, match="InvalidResourceRequestException"):
        master.ask(-1)
    with pytest.raises(MasterError, match="InvalidContainerReleaseException"):
        master.release("container_1_0002_01_000002")
    with pytest.raises(MasterError, match="InvalidContainerException"):
        master.start(Launch("container_1_0002_01_000002", "true"))
    with pytest.raises(ValueError, match="65538 bytes"):
        master.report(checkpoint="é" * 32769)
    with pytest.raises(TypeError, match="not JSON serializable"):
        master.ask(1, resources={"cpu": object()})
    with pytest.raises(MasterError, match="already registered"):
        master.register()
    with pytest.raises(MasterError, match="register"):
        ApplicationMaster(FakeOperator()).poll()
    assert len(allocate_containers(master)) == 1


def test_outside_a_pod_the_error_names_the_required_mode(monkeypatch):
    monkeypatch.delenv("KYARN_RM_URL", raising=False)
    with pytest.raises(RuntimeError, match="mode: Protocol"):
        ApplicationMaster()


def test_starting_a_container_that_was_just_lost_is_no_error(operator, master):
    (container_id,) = allocate_containers(master)
    operator.complete(container_id, -102)
    master.start(Launch(container_id, "true"))
    assert master.poll(TIMEOUT_SECONDS).completed[0].lost


def test_many_starts_go_in_batches_and_a_stop_waits_for_a_reconnecting_sidecar(operator, master):
    ids = allocate_containers(master, 250)
    master.start(*(Launch(container_id, "true") for container_id in ids))
    assert (len(operator.launches), operator.calls["start"]) == (250, 3)
    operator.reconnecting.add(ids[0])
    master.stop(*ids[:2])
    assert operator.completed.keys() == set(ids[:2])


def test_an_ended_attempt_is_raised_by_a_waiting_poll_and_every_later_call(operator, master):
    threading.Thread(target=lambda: wait_until(lambda: operator.is_long_polling) and operator.set(ended=True)).start()
    with pytest.raises(AttemptEnded):
        master.poll()
    with pytest.raises(AttemptEnded):
        master.ask(1)


def test_finish_survives_a_restart_and_a_lost_reply_and_includes_the_last_report(operator, master):
    master.report(checkpoint="last")
    operator.restart()
    operator.injected_faults.extend([None, None, None, "reply", "reply", "reply"])
    master.finish("FAILED", "why")
    assert (operator.final.final_status, operator.final.diagnostics, operator.checkpoint) == ("FAILED", "why", "last")


@pytest.mark.parametrize(
    ("managed", "error", "final"),
    [
        (True, None, "SUCCEEDED"),
        (True, ValueError, None),
        (True, SystemExit, None),
        (False, ValueError, "FAILED"),
        (False, KeyboardInterrupt, "KILLED"),
    ],
)
def test_the_final_status_after_a_with_statement(operator, managed, error, final):
    master = ApplicationMaster(operator)
    master.managed = managed
    with pytest.raises(error) if error else contextlib.nullcontext(), master:
        if error:
            raise error
    assert (operator.final and operator.final.final_status) == final


async def test_the_async_master_loses_no_event_to_a_cancelled_poll(operator):
    operator.set(capacity=0, on_start=lambda launch: operator.complete(launch.id, 3))
    async with AsyncApplicationMaster(operator) as master:
        assert master.info.name == "app"
        master.ask(1)
        assert not await master.poll(0.01)
        poll_task = asyncio.create_task(master.poll())
        await asyncio.sleep(0)
        operator.set(capacity=1)
        wait_until(lambda: master.headroom and operator.granted)
        poll_task.cancel()
        async for events in master:
            await master.start(*(Launch(container.id, "exit 3") for container in events.allocated))
            if events.completed:
                break
        assert events.completed[0].exit_status == 3
    assert operator.final.final_status == "SUCCEEDED"


async def test_a_blocked_event_loop_sends_no_heartbeats(operator):
    operator.set(max_wait_seconds=0.01)
    async with AsyncApplicationMaster(operator) as master:
        poll_task = asyncio.create_task(master.poll())
        await asyncio.to_thread(wait_until, lambda: operator.calls["allocate"] > 3)
        wait_until(lambda: has_stopped_heartbeats(operator))
        master.wake()
        assert not await poll_task
