import socket
from types import SimpleNamespace

import pytest

from kyarn.gateway import connectivity_check
from kyarn.gateway.client_rm_service import HadoopSubmission

CLIENT_MODE = "java org.apache.spark.deploy.yarn.ExecutorLauncher --arg '{}:4000'"


def build_report(state, port=0, diagnostics=""):
    ended = state == "FINISHED"
    return SimpleNamespace(
        state=state, host="127.0.0.1", rpc_port=port, launch_time=1, diagnostics=diagnostics, ended=ended
    )


@pytest.fixture
def collect_warnings(monkeypatch):
    monkeypatch.setattr(connectivity_check, "POLL_INTERVAL_SECONDS", 0)

    async def run_check(application_type, command, *reports):
        warnings, remaining = [], iter(reports)
        service = SimpleNamespace(get_report=lambda _: next(remaining))
        await connectivity_check.check_connectivity(
            service, HadoopSubmission("id", "name", {"type": application_type}, {"command": command}), warnings.append
        )
        return " ".join(warnings)

    return run_check


async def test_cluster_mode_and_a_reachable_driver_get_no_warning(collect_warnings):
    assert not await collect_warnings("SPARK", "java org.apache.spark.deploy.yarn.ApplicationMaster")
    assert not await collect_warnings(
        "SPARK", CLIENT_MODE.format("laptop"), build_report("ACCEPTED"), build_report("RUNNING")
    )


async def test_an_unreachable_driver_gets_a_warning(collect_warnings, monkeypatch):
    assert "loopback" in await collect_warnings("SPARK", CLIENT_MODE.format("localhost"))
    monkeypatch.setattr(connectivity_check, "REGISTRATION_TIMEOUT_SECONDS", -1)
    assert "--deploy-mode cluster" in await collect_warnings(
        "SPARK", CLIENT_MODE.format("laptop"), build_report("ACCEPTED")
    )


async def test_an_unreachable_mapreduce_master_gets_a_warning(collect_warnings, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as master:
        running_report = build_report("RUNNING", master.getsockname()[1])
        assert not await collect_warnings("MAPREDUCE", "java", build_report("ACCEPTED"), running_report)
        monkeypatch.setattr(connectivity_check, "CONNECT_TIMEOUT_SECONDS", 0)
        assert "cannot reach the MapReduce master's pod" in await collect_warnings("MAPREDUCE", "java", running_report)
