from kyarn import ContainerStatus
from kyarn.client.amrm.messages import _LOST_EXIT_STATUSES
from kyarn.lifecycle.exit_status import ExitStatus


def test_the_shipped_exit_statuses_match_the_lifecycle_enum():
    assert {ExitStatus[name]: name for name in _LOST_EXIT_STATUSES.values()} == _LOST_EXIT_STATUSES


def test_a_preempted_container_is_lost_but_one_with_a_full_disk_is_not():
    assert ContainerStatus("id", "COMPLETE", exit_status=ExitStatus.PREEMPTED).lost
    assert not ContainerStatus("id", "COMPLETE", exit_status=ExitStatus.DISKS_FAILED).lost
