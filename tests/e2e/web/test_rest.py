"""YARN's REST API, through an unmodified yarn-api-client."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import requests
from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError

from tests.support.harness import wait_until
from tests.support.harness.web import UiServer


def create_client(ui):
    return ResourceManager([ui.origin], auth=("anyone", ui.token))


def list_ids(reply):
    return [app["id"] for app in reply.data["apps"]["app"]]


def format_time_from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.000+0000")


def test_a_move_a_priority_a_signal_and_a_timeout_take_effect(namespace, queues, tmp_path):
    (queue,) = queues.define(narrow={"maxRunningApplications": 1, "maxPriority": 5, "maxLifetimeSeconds": 3600})
    script = "trap 'echo dumped' QUIT; trap 'exit 3' TERM; echo ready; while :; do sleep 0.1; done"
    active = namespace.submit("holder", script, maxAttempts=1)
    active.wait_log("ready")
    active_id = active.wait_state("RUNNING")["applicationId"]
    with UiServer.start(namespace, tmp_path) as ui:
        yarn = create_client(ui)
        default = yarn.cluster_scheduler_queue("default")
        assert default["numActiveApplications"] >= 1 and default["resourcesUsed"]["memory"] >= 256
        assert yarn.cluster_change_application_queue(active_id, f"root.{queue}").data == {"queue": queue}
        assert yarn.cluster_get_application_queue(active_id).data == {"queue": queue}

        first, second = (namespace.submit(name, "sleep 600", queue=queue) for name in ("first", "second"))
        _, second_id = (app.wait_diagnostics("maxRunningApplications")["applicationId"] for app in (first, second))
        assert yarn.cluster_change_application_priority(second_id, 9).data == {"priority": 5}

        container = active.list_attempts()[0]["masterContainerId"]
        yarn.cluster_container_signal(container, "OUTPUT_THREAD_DUMP")
        active.wait_log("dumped")
        yarn.cluster_container_signal(container, "GRACEFUL_SHUTDOWN")
        active.wait_failed()
        assert active.list_attempts()[0]["exitStatus"] == 3
        second.wait_state("RUNNING")
        assert first.get_status()["state"] == "ACCEPTED"

        capped_timeout = yarn.cluster_update_application_timeout(
            second_id, "LIFETIME", format_time_from_now(86400)
        ).data["timeout"]
        assert 0 < capped_timeout["remainingTimeInSeconds"] <= 3600

        def set_short_lifetime():
            with suppress(APIError):  # on a busy machine, the expiry time may already have passed
                return yarn.cluster_update_application_timeout(second_id, "LIFETIME", format_time_from_now(2))

        wait_until(set_short_lifetime, "a short lifetime")
        assert "spec.lifetimeSeconds" in second.wait_state("KILLED")["diagnostics"]
        with pytest.raises(APIError, match=r"400.*has ended"):
            yarn.cluster_change_application_priority(second_id, 1)


def test_yarn_api_client_lists_submits_inspects_and_kills(namespace, tmp_path):
    earlier = namespace.submit("earlier", "true")
    with UiServer.start(namespace, tmp_path, "--image=kyarn-test/bash:1", "--user=analyst") as ui:
        yarn = create_client(ui)
        assert yarn.cluster_information().data["clusterInfo"]["haState"] == "ACTIVE"
        new_id = yarn.cluster_new_application().data["application-id"]
        yarn.cluster_submit_application(
            {
                "application-id": new_id,
                "application-name": "Nightly <b>report</b>",
                "application-type": "REPORT",
                "application-tags": {"tag": ["Nightly"]},
                "am-container-spec": {
                    "commands": {"command": "echo $GREETING 1><LOG_DIR>/stdout; sleep 600"},
                    "environment": {"entry": [{"key": "GREETING", "value": "grüß dich"}]},
                },
                "resource": {"memory": 64, "vCores": 1},
                "max-app-attempts": 1,
            }
        )

        def get_report():
            return yarn.cluster_application(new_id).data["app"]

        def send_get(url):
            return requests.get(url, headers={"Authorization": f"Bearer {ui.token}"}, timeout=60)

        stdout = wait_until(lambda: get_report().get("amContainerLogs"), "the master's container") + "/stdout"
        wait_until(lambda: send_get(stdout).text == "grüß dich\n", "the master's greeting")
        assert send_get(stdout + "?start=-5").text == "dich\n"
        assert (get_report()["name"], get_report()["user"]) == ("Nightly <b>report</b>", "analyst")

        old_id = earlier.wait_succeeded()["applicationId"]
        wait_until(
            lambda: list_ids(yarn.cluster_applications(final_status="SUCCEEDED")) == [old_id], "the list to be updated"
        )
        assert list_ids(yarn.cluster_applications()) == [old_id, new_id]
        assert list_ids(yarn.cluster_applications(application_types=["report"], application_tags=["nightly"])) == [
            new_id
        ]
        assert yarn.cluster_metrics().data["clusterMetrics"]["appsCompleted"] == 1
        assert yarn.cluster_scheduler_queue("default")["queuePath"] == "root.default"

        (attempt,) = yarn.cluster_application_attempts(new_id).data["appAttempts"]["appAttempt"]
        (container,) = yarn.cluster_application_attempt_containers(new_id, attempt["appAttemptId"]).data["container"]
        assert (container["containerId"], container["allocatedMB"]) == (attempt["containerId"], 64)
        assert yarn.cluster_node(container["nodeId"]).data["node"]["numContainers"] == 1
        logs = f"{container['nodeHttpAddress']}/ws/v1/node/containers/{container['containerId']}/logs"
        assert "stdout" in [file["fileName"] for file in send_get(logs).json()["containerLogsInfo"]["containerLogInfo"]]
        assert "LogContents:\ngr\nEnd of LogType:stdout" in send_get(f"{logs}/stdout?size=2").text

        with pytest.raises(APIError, match=r"404.*is not running"):
            yarn.cluster_container_signal(container["containerId"] + "9", "FORCEFUL_SHUTDOWN")
        yarn.cluster_change_application_priority(new_id, 7)
        assert yarn.cluster_get_application_priority(new_id).data == {"priority": 7}
        expiry = format_time_from_now(3600)
        assert (
            yarn.cluster_update_application_timeout(new_id, "LIFETIME", expiry).data["timeout"]["expiryTime"] == expiry
        )
        with pytest.raises(APIError, match=r"400.*nowhere"):
            yarn.cluster_change_application_queue(new_id, "nowhere")

        with UiServer.start(namespace, tmp_path, role="view") as viewer:
            assert list_ids(create_client(viewer).cluster_applications()) == [old_id, new_id]
            with pytest.raises(APIError, match="403"):
                create_client(viewer).cluster_application_kill(new_id)
        with pytest.raises(APIError, match="401"):
            ResourceManager([ui.origin]).cluster_application_kill(new_id)
        assert get_report()["state"] == "ACCEPTED"  # it never registers

        wait_until(lambda: yarn.cluster_application_kill(new_id).data == {"state": "KILLED"}, "the kill")
        assert get_report()["finalStatus"] == "KILLED"
        earlier.delete()
        wait_until(lambda: list_ids(yarn.cluster_applications()) == [new_id], "the deleted one to leave the list")
