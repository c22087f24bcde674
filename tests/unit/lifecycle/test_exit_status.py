import pytest

from kyarn.lifecycle.exit_status import ExitStatus, describe_exit_status


def test_statuses_have_yarns_names_and_numbers():
    from_minus_100 = (
        "ABORTED DISKS_FAILED PREEMPTED KILLED_EXCEEDED_VMEM KILLED_EXCEEDED_PMEM KILLED_BY_APPMASTER "
        "KILLED_BY_RESOURCEMANAGER KILLED_AFTER_APP_COMPLETION KILLED_BY_CONTAINER_SCHEDULER KILLED_FOR_EXCESS_LOGS"
    )
    expected = {name: -100 - index for index, name in enumerate(from_minus_100.split())}
    assert {status.name: status.value for status in ExitStatus} == {"SUCCESS": 0, "INVALID": -1000, **expected}


@pytest.mark.parametrize(
    ("status", "phrase"),
    [
        (0, "exit status 0"),
        (3, "exit status 3"),
        (127, "exit status 127 (command not found)"),
        (128, "exit status 128"),
        (134, "exit status 134 (SIGABRT)"),
        (137, "exit status 137 (SIGKILL)"),
        (143, "exit status 143 (SIGTERM)"),
        (255, "exit status 255"),
        (-7, "exit status -7"),
        (-104, "exit status -104 (over its memory limit)"),
        (ExitStatus.PREEMPTED, "exit status -102 (preempted)"),
    ],
)
def test_describe(status, phrase):
    assert describe_exit_status(status) == phrase


def test_every_negative_status_is_explained():
    assert [status for status in ExitStatus if "(" not in describe_exit_status(status)] == [ExitStatus.SUCCESS]
