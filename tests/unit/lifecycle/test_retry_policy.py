import pytest

from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.retry_policy import (
    AttemptFailure,
    ContainerRetries,
    counts_toward_max_attempts,
    get_backoff_seconds,
    should_retry,
)


def test_only_four_statuses_are_not_counted():
    assert [status for status in range(-1000, 256) if not counts_toward_max_attempts(status)] == [
        -106,
        -102,
        -101,
        -100,
    ]


@pytest.mark.parametrize(
    ("statuses", "max_attempts", "retried"),
    [
        ([1], 2, True),
        ([1, 1], 2, False),
        ([0, -1000], 2, False),
        ([-104, 137], 2, False),
        ([1] * 4, 5, True),
        ([1] * 5, 5, False),
        ([1], 1, False),
        ([-102], 1, False),
        ([1, *[-100, -101, -102, -106] * 50], 2, True),
        ([1, -102, 1], 2, False),
    ],
)
def test_attempts_are_retried_while_counted_failures_are_under_the_limit(statuses, max_attempts, retried):
    failures = (AttemptFailure(status, 0) for status in statuses)
    assert should_retry(failures, max_attempts=max_attempts, validity_seconds=None, now=1e9) is retried


@pytest.mark.parametrize(("validity", "retried"), [(59, True), (60, False), (None, False), (0, False), (-1, False)])
def test_failures_older_than_the_validity_interval_do_not_count(validity, retried):
    failures = [AttemptFailure(1, 40), AttemptFailure(1, 100)]
    assert should_retry(failures, max_attempts=2, validity_seconds=validity, now=100) is retried


def test_a_limit_of_one_holds_even_when_the_failure_has_aged_out():
    assert not should_retry([AttemptFailure(1, 0)], max_attempts=1, validity_seconds=1, now=100)


def test_backoff_doubles_up_to_a_minute():
    assert [get_backoff_seconds(failure_count) for failure_count in range(9)] == [0, 1, 2, 4, 8, 16, 32, 60, 60]
    assert get_backoff_seconds(10**9) == 60


@pytest.mark.parametrize("policy", [None, {}, {"maxRetries": 0}, {"maxRetries": None}, {"exitCodes": [1]}])
def test_containers_are_not_retried_by_default(policy):
    assert ContainerRetries(policy).record_exit(1, now=0) is None


def test_a_container_is_retried_max_retries_times():
    retries = ContainerRetries({"maxRetries": 2, "intervalSeconds": 5})
    assert [retries.record_exit(1, now) for now in (0, 1e3, 1e6, 1e9)] == [5, 5, None, None]


def test_minus_one_means_unlimited_retries():
    retries = ContainerRetries({"maxRetries": -1})
    assert {retries.record_exit(1, now) for now in range(1000)} == {1}


def test_other_negative_limits_are_rejected():
    with pytest.raises(ValueError, match="maxRetries is -2"):
        ContainerRetries({"maxRetries": -2})


@pytest.mark.parametrize("status", [137, 143, *ExitStatus])
def test_success_and_stops_are_never_retried_even_if_listed(status):
    assert ContainerRetries({"maxRetries": -1, "exitCodes": [status]}).record_exit(status, now=0) is None


def test_unlisted_exit_codes_are_neither_retried_nor_counted():
    retries = ContainerRetries({"maxRetries": 2, "exitCodes": [3, 75]})
    assert [retries.record_exit(status, now=0) for status in (1, 3, 2, 75, 3)] == [None, 1, None, 1, None]


@pytest.mark.parametrize(("interval", "delay"), [(None, 1), (-3, 1), (0, 1), (0.2, 1), (2.5, 2.5)])
def test_the_interval_is_at_least_a_second(interval, delay):
    assert ContainerRetries({"maxRetries": 1, "intervalSeconds": interval}).record_exit(1, now=0) == delay


def test_container_failures_expire_after_the_validity_interval():
    retries = ContainerRetries({"maxRetries": 2, "failuresValiditySeconds": 10})
    assert [retries.record_exit(1, now) for now in (0, 6, 11, 17, 21)] == [1, 1, 1, 1, None]
