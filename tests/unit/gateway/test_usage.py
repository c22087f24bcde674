"""Resource usage in application reports, over REST and RPC."""

from datetime import datetime

from kyarn.client.models import Application
from kyarn.gateway import commands, protobuf_converters, reports
from kyarn.gateway.web import rest_converters
from tests.unit.gateway.fakes import (
    YARN_CLI,
    build_application,
)

ID = "application_1700000000000_0001"
ACCOUNTED_TIME = "2025-01-01T00:01:00Z"
USAGE = {"memoryMiBSeconds": 5120.2, "vcoreSeconds": 7.0, "cpuSeconds": 1.0, "accountedTime": ACCOUNTED_TIME}


def test_a_running_application_reports_its_allocation_and_resource_seconds_up_to_now(monkeypatch):
    usage = USAGE | {"allocatedMemoryMiB": 1024.0, "allocatedVcores": 2.0, "memoryBytes": 1 << 20}
    report = reports.build_application_report(
        Application.from_resource(build_application(state="RUNNING", usage=usage)), None, ID
    )
    monkeypatch.setattr("time.time", lambda: datetime.fromisoformat(ACCOUNTED_TIME).timestamp() + 10)
    expected = {"memorySeconds": 15360, "vcoreSeconds": 27, "allocatedMB": 1024, "allocatedVCores": 2}
    assert expected.items() <= rest_converters.encode_application(report, "http://gateway").items()
    rpc = protobuf_converters.encode_application_report(report).app_resource_Usage
    assert (rpc.memory_seconds, rpc.vcore_seconds, rpc.used_resources.memory) == (15360, 27, 1024)


async def test_yarn_application_status_prints_the_measured_figures(create_gateway, client, capfd):
    body = build_application(applicationId=ID, state="FINISHED", finalStatus="SUCCEEDED", usage=USAGE)
    client.cluster.create(client.cluster.build_path("applications", "team"), body)
    command = ["sh", "-c", f"{YARN_CLI}.ApplicationCLI application -status {ID}"]
    assert await commands.run_with_command(create_gateway(), command, "analyst", print) == 0
    output = capfd.readouterr().out
    assert "Aggregate Resource Allocation : 5120 MB-seconds, 7 vcore-seconds" in output
    assert "Aggregate Resource Preempted : -1 MB-seconds, -1 vcore-seconds" in output
