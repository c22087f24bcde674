import pytest
from pydantic import ValidationError

from kyarn.api.queue import QueueSpec
from kyarn.api.queue_tree import MAX_DEPTH
from kyarn.scheduler import resource_math
from kyarn.scheduler.queue_hierarchy import QueueConfig
from tests.unit.scheduler.simulation import Simulation


def build_configs(**queues) -> dict[str, QueueConfig]:
    scheduler_queues = Simulation({"cpu": 100, "memory": "100Gi"}, **queues).scheduler.queues
    return {name: queue.config for name, queue in scheduler_queues.items()}


def test_shares_are_of_the_parent_and_policies_are_inherited():
    configs = build_configs(
        lab={"parent": "root", "guaranteed": {"cpu": "40%"}, "max": {"cpu": 80, "memory": "50%"}, "ordering": "Fair"},
        team={"parent": "lab", "guaranteed": {"cpu": "25%"}, "max": {"cpu": "50%", "memory": "50%"}},
    )
    team = configs["team"]
    assert resource_math.format_resources(team.guaranteed) == {"cpu": "10"}
    assert resource_math.format_resources(team.max) == {"cpu": "40", "memory": "25Gi"}
    assert resource_math.format_resources(team.absolute_max) == {"cpu": "40"}, "memory would grow with the cluster"
    assert team.spec.ordering == "Fair"


def test_a_parent_without_a_guarantee_has_its_childrens():
    configs = build_configs(
        p={}, a={"parent": "p", "guaranteed": {"cpu": 0.5}}, b={"parent": "p", "guaranteed": {"cpu": "2"}}
    )
    assert resource_math.format_resources(configs["p"].guaranteed) == {"cpu": "2500m"}


def test_guarantees_above_the_parents_shrink_in_proportion():
    configs = build_configs(
        p={"guaranteed": {"cpu": 6}},
        a={"parent": "p", "guaranteed": {"cpu": 8}},
        b={"parent": "p", "guaranteed": {"cpu": 4}},
    )
    assert [resource_math.format_resources(configs[name].guaranteed)["cpu"] for name in "ab"] == ["4", "2"]
    assert "add up to 12, but it has 6" in configs["a"].warning.message
    assert configs["a"].problem is None


def test_an_invalid_parent_chain_invalidates_only_its_queues():
    chain = {f"q{depth}": {"parent": f"q{depth - 1}" if depth else None} for depth in range(MAX_DEPTH + 1)}
    configs = build_configs(a={"parent": "b"}, b={"parent": "a"}, c={"parent": "a"}, lost={"parent": "nobody"}, **chain)
    assert {name: config.problem.reason for name, config in configs.items() if config.problem} == {
        **dict.fromkeys("abc", "Cycle"),
        "lost": "ParentMissing",
        f"q{MAX_DEPTH}": "TooDeep",
    }
    assert "a -> b -> a" in configs["a"].problem.message


def test_a_stopped_parent_stops_its_children():
    assert build_configs(p={"state": "Stopped"}, a={"parent": "p"})["a"].spec.state == "Stopped"


@pytest.mark.parametrize(
    ("shares", "expected_message"),
    [({"cpus": 1}, "not a resource"), ({"memory": 4096}, "write its unit"), ({"cpu": "4 cores"}, "not a quantity")],
)
def test_an_invalid_share_is_rejected_with_its_cause(shares, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        QueueSpec.model_validate({"max": shares})
