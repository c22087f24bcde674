"""One object's error affects only that object: at admission, at start-up, in a reconcile and in a scheduling cycle."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kyarn.api import amrm
from kyarn.kube.async_client import APPLICATIONS, POOLS, QUEUES
from kyarn.manager.pods import pod_builder
from kyarn.manager.transitions import attempts
from tests.support.mutations import list_mutations
from tests.support.operator.cluster_harness import ClusterHarness
from tests.support.operator.harness import allocate

KINDS = {kind.kind: kind for kind in (APPLICATIONS, POOLS, QUEUES)}


def restart_operator(harness):
    nodes = list(harness.context.capacity.nodes)
    harness.restart()
    for name in nodes:
        harness.add_node(name)
    for body in harness.api_server.by_kind[QUEUES].values():
        harness.event_handlers.on_queue_update(copy.deepcopy(body))
    harness.start_monitor()
    harness.event_handlers.render_pool_templates()
    harness.run_until_stable()


def run_scheduler(harness, seconds):
    for _ in range(seconds):
        harness.monitor.run_scheduling_cycle()
        harness.run_until_stable(1)


def find_rejection(harness, mutation, stored):
    if mutation.kind == "Queue":
        invalid = harness.context.queues[stored["metadata"]["uid"]].spec_error
        return invalid and invalid.message
    if mutation.kind == "SlotPool":
        return harness.context.pools[stored["metadata"]["uid"]].spec_error
    return stored["status"]["diagnostics"] if stored["status"]["state"] == "FAILED" else None


@settings(max_examples=100)
@given(st.sampled_from(list_mutations()))
def test_spec_with_a_mistyped_field_runs_or_is_rejected_without_affecting_others(mutation):
    harness = ClusterHarness(
        red={"preemptionGraceSeconds": 1}, blue={"guaranteed": {"cpu": 4}}, green={"guaranteed": {"cpu": 2}}
    )
    with harness.runner:
        harness.submit("first-borrower", "3930m", queue="red")
        harness.submit("second-borrower", "3980m", queue="red")
        run_scheduler(harness, 1)
        spec = mutation.spec | ({"queue": "green"} if mutation.kind == "Application" else {})
        stored = harness.create(KINDS[mutation.kind], "mutated", spec)
        run_scheduler(harness, 1)
        rejection = find_rejection(harness, mutation, stored)
        assert not rejection or mutation.is_named_in(rejection)
        assert not rejection or not any(word in rejection for word in ("instance of", "dict", "_", "Error"))

        restart_operator(harness)
        owner = harness.submit("owner", "1", queue="blue")
        run_scheduler(harness, 20)
        assert owner["status"]["state"] == "RUNNING"
        if mutation.kind == "Application" and not rejection:
            assert any(name.startswith("mutated-") for name in harness.sidecars)
            stored["spec"]["kill"] = True
            stored["metadata"]["generation"] += 1
            harness.event_handlers.on_application_update(copy.deepcopy(stored))
            harness.run_until_stable()
            assert stored["status"]["state"] == "KILLED"


def build_pod_spec(**fields):
    return {"containers": [{"name": "main", **fields}]}


@pytest.mark.parametrize(
    ("pod_spec", "expected"),
    [
        (
            build_pod_spec(resources={"requests": [{"cpu": 1}]}),
            "containers.0.resources.requests: must be a map, not a list",
        ),
        (build_pod_spec(resources={"cpu": 1}), "containers.0.resources.cpu: unknown field"),
        (build_pod_spec(resources={"requests": {"memory": "1GB"}}), "requests.memory: '1GB' is not a quantity"),
        (build_pod_spec(resources={"limits": {"memory": 512}}), "memory 512 is less than a MiB"),
        (build_pod_spec(env={"A": "1"}), "containers.0.env: must be a list, not a map"),
        (
            build_pod_spec(env=[{"name": "A", "value": 1}]),
            "env.0.value: must be a string, not a number; put it in quotes",
        ),
        (
            build_pod_spec(volumeMounts=[{"name": "data", "mountPath": "/data"}]),
            "names 'data', which is not in volumes",
        ),
        ({"containers": [{"name": "app"}]}, "container 'app' has no image. The container that runs the command is"),
        ({"resources": "2Gi"}, "spec.resources: must be a map, not a string"),
        ({"nodeSelector": ["ssd"]}, "spec.nodeSelector: must be a map, not a list"),
        ({"imagePullSecrets": ["registry"]}, "imagePullSecrets.0: must be a map, not a string"),
    ],
)
def test_a_typo_is_rejected_in_the_users_terms(create_harness, pod_spec, expected):
    harness = create_harness({"master": {"script": "true"}, "podTemplate": {"spec": pod_spec}})
    harness.run_until_stable()
    assert harness.status["state"] == "FAILED"
    assert expected in harness.status["diagnostics"]


def test_null_fields_count_as_absent(create_harness):
    nulls = dict.fromkeys(["resources", "tolerations", "affinity", "volumes"])
    template = {"spec": nulls | build_pod_spec(image=None, resources={"requests": None})}
    harness = create_harness({"master": {"script": "true"}, "podTemplate": template})
    harness.run_until_stable()
    assert harness.status["state"] == "RUNNING"


def test_a_spec_over_the_size_limit_is_rejected(create_harness):
    harness = create_harness({"master": {"script": "true"}, "files": [{"name": "data", "content": "x" * 1_400_000}]})
    harness.run_until_stable()
    assert harness.status["diagnostics"].endswith("is 1367 KiB, and the limit is 1280 KiB")


def test_running_application_continues_when_the_maximum_allocation_is_lowered(create_harness):
    size = {"resources": {"memory": "8Gi"}}
    harness = create_harness(
        {"master": {"script": "am", "mode": "Protocol", **size}, "profiles": [{"name": "big", **size}]}
    )
    harness.run_until_stable()
    harness.settings.maximum_allocation = {"memory": "4Gi"}
    harness.restart()
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    allocate(harness, asks=[{"count": 1, "profile": "big"}])
    harness.run_until_stable()
    assert (len(allocate(harness).allocated), harness.status["state"], harness.status["attempt"]) == (1, "RUNNING", 1)


def raise_error(*arguments):
    raise ZeroDivisionError


def test_an_internal_error_is_shown_and_does_not_prevent_a_kill(create_harness, monkeypatch):
    harness = create_harness({"master": {"script": "true"}})
    harness.run_until_stable()
    harness.now += 2
    monkeypatch.setattr(attempts, "advance_attempt", raise_error)
    with pytest.raises(ZeroDivisionError):
        harness.reconcile()
    assert (harness.status["state"], "ZeroDivisionError" in harness.status["diagnostics"]) == ("RUNNING", True)
    harness.update_spec(kill=True)
    with pytest.raises(ZeroDivisionError):
        harness.reconcile()
    assert (harness.status["state"], harness.attempts[0]["state"], harness.pods) == ("KILLED", "KILLED", {})


def test_an_application_that_cannot_be_recovered_does_not_stop_the_operator(create_harness, monkeypatch, caplog):
    harness = create_harness({"master": {"script": "true"}})
    harness.run_until_stable()
    monkeypatch.setattr(pod_builder, "build_slot_template", raise_error)
    harness.restart()
    assert "ns/app cannot be processed" in caplog.text
