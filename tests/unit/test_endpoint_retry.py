"""`call_with_retry` and `TokenRenewingEndpoint`, on a fake clock."""

from types import SimpleNamespace

import pytest

from kyarn.endpoint import ExponentialBackoff, FailedTry, TokenRenewingEndpoint, call_with_retry


@pytest.fixture
def delays(monkeypatch):
    """The arguments of `time.sleep`. Both clocks are their sum."""
    recorded = []
    clock = SimpleNamespace(sleep=recorded.append, monotonic=lambda: sum(recorded), time=lambda: sum(recorded))
    monkeypatch.setattr("kyarn.endpoint.time", clock)
    return recorded


def retry_errors(errors, **options):
    """Retries an operation that raises each of `errors` and then returns "result"."""
    remaining = iter(errors)

    def run_operation():
        if error := next(remaining, None):
            raise error
        return "result"

    return call_with_retry(
        run_operation,
        is_retriable=lambda error: isinstance(error, ConnectionError),
        get_delay=ExponentialBackoff(1, 4),
        **options,
    )


def test_delay_doubles_up_to_the_maximum(delays):
    failures = []
    assert retry_errors([ConnectionError()] * 4, on_retry=failures.append) == "result"
    assert delays == [1, 2, 4, 4]
    assert [failure[1:] for failure in failures] == [(1, 0), (2, 1), (3, 3), (4, 7)]
    assert ExponentialBackoff(1, 4)(FailedTry(ConnectionError(), 10**6, 0)) == 4


def test_error_that_is_not_retriable_is_raised_immediately(delays):
    with pytest.raises(KeyError):
        retry_errors([KeyError()])
    assert delays == []


@pytest.mark.parametrize(("timeout_seconds", "expected_delays"), [(0, []), (3, [1, 2])])
def test_last_error_is_raised_after_the_timeout(delays, timeout_seconds, expected_delays):
    with pytest.raises(ConnectionError, match=str(len(expected_delays))):
        retry_errors(map(ConnectionError, range(9)), timeout_seconds=timeout_seconds)
    assert delays == expected_delays


def test_progress_restarts_the_timeout_and_the_backoff(delays):
    assert retry_errors([ConnectionError()] * 5, timeout_seconds=3, get_progress=lambda: len(delays) // 2) == "result"
    assert delays == [1, 2, 1, 2, 1]


def test_sleep_callback_can_cancel():
    def cancel(_seconds):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        retry_errors([ConnectionError()], sleep=cancel)


def test_token_is_renewed_once_after_the_interval(delays):
    tokens = iter(["second", "third"])
    endpoint = TokenRenewingEndpoint(
        "http://127.0.0.1", "first", fetch_token=tokens.__next__, renew_interval_seconds=60
    )
    delays.append(60)
    assert endpoint.token == "first"
    delays.append(1)
    assert [endpoint.token, endpoint.token] == ["second", "second"]
