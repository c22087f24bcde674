"""One Java client runs the same scenarios on a real YARN and on kyarn, and must observe the same results."""

import pytest

from tests.support.harness.hadoop import ClientPod

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run_scenarios(client_pod):
    return dict(line.split("=", 1) for line in client_pod.run_java("Scenarios").splitlines())


def test_states_exit_statuses_and_exceptions_match_yarn(namespace, hdfs_cluster, programs_jar, client_pod):
    yarn = run_scenarios(ClientPod.start_with_real_yarn(namespace, hdfs_cluster, programs_jar, nodes=1))
    namespace.run_kubectl("delete", "pod", "yarn", "--wait=false")
    # Equal results would prove nothing if the scenarios had failed on both.
    assert not [name for name in yarn if "broken" in name], yarn
    assert (yarn["containers"], yarn["containers.stopped"]) == ("FINISHED/SUCCEEDED", "-105")
    assert run_scenarios(client_pod) == yarn
