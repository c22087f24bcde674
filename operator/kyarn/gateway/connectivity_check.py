"""Warns if a client lacks the network path that it needs, since the client itself would only retry.

A MapReduce client connects to its master's pod. In Spark's client mode, the master connects to the client's driver.
"""

import asyncio
import re
import time
from collections.abc import Callable

from kyarn.client.errors import KyarnError
from kyarn.gateway.client_rm_service import ClientService, HadoopSubmission

POLL_INTERVAL_SECONDS = 2.0
CONNECT_TIMEOUT_SECONDS = 5.0
REGISTRATION_TIMEOUT_SECONDS = 45
"""Long enough to localize Spark and start a JVM. Spark's own timeout for reaching the driver is 100 s."""
_SPARK_CLIENT_MODE_CLASS = "org.apache.spark.deploy.yarn.ExecutorLauncher"
_DRIVER_ON_LOOPBACK = re.compile(r"--arg '?(localhost|127\.[0-9.]+|\[::1\]):")
_POD_HINT = "run `kyarn exec` in a pod"
_SPARK_HINT = (
    "In client mode, pods must be able to connect to this machine at spark.driver.host: set that, or use"
    f" --deploy-mode cluster, or {_POD_HINT}"
)


async def _is_reachable(host: str, port: int) -> bool:
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), CONNECT_TIMEOUT_SECONDS)
    except ConnectionRefusedError:
        return True  # the pod is reachable, and the master has just exited
    except OSError:
        return False
    writer.close()
    return True


async def check_connectivity(service: ClientService, submission: HadoopSubmission, warn: Callable[[str], None]) -> None:
    client_calls_master = submission.spec["type"] == "MAPREDUCE"
    command = submission.launch_context["command"] if submission.launch_context else ""
    master_calls_client = _SPARK_CLIENT_MODE_CLASS in command
    if master_calls_client and _DRIVER_ON_LOOPBACK.search(command):
        warn(f"Spark's driver has a loopback address, which no pod can reach. {_SPARK_HINT}")
        return
    launched_at = None
    while client_calls_master or master_calls_client:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        try:
            report = await asyncio.to_thread(service.get_report, submission.id)
        except KyarnError:
            return
        if report.state == "RUNNING" and report.host:
            if client_calls_master and not await _is_reachable(report.host, report.rpc_port):
                warn(
                    f"this machine cannot reach the MapReduce master's pod at {report.host}:{report.rpc_port}. The job"
                    f" goes on, but its client cannot follow it: use `kyarn wait {submission.id}`, or {_POD_HINT}"
                )
            return
        launched_at = launched_at or (time.monotonic() if report.launch_time else None)
        is_overdue = launched_at and time.monotonic() - launched_at > REGISTRATION_TIMEOUT_SECONDS
        # The quoted message is Spark's.
        if master_calls_client and (is_overdue or "Failed to connect to driver" in report.diagnostics):
            warn(f"Spark's master has not reached the driver. {_SPARK_HINT}")
            return
        if report.ended:
            return
