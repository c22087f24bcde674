from kyarn.scheduler import resource_math
from kyarn.scheduler.model import RESERVATION_TIMEOUT_SECONDS, PodRole
from kyarn.scheduler.preemption_policy import UnschedulablePod, plan_preemption
from tests.unit.scheduler.simulation import GRACE_SECONDS, Simulation, Workload, make_size

EQUAL_GUARANTEES = {"a": {"guaranteed": {"cpu": "50%"}}, "b": {"guaranteed": {"cpu": "50%"}}}


def test_a_master_deadlock_is_resolved_by_preempting_the_newest():
    simulation = Simulation({"cpu": 4})
    first, second = (
        simulation.submit_workload("default", make_size(1), 3, 5, gang=True, master=make_size(1)) for _ in range(2)
    )
    simulation.run_to_completion(4 * RESERVATION_TIMEOUT_SECONDS)
    assert [allocation.application for allocation in simulation.preempted] == [second.application]
    assert first.finished_at < second.finished_at


def test_victims_are_the_idle_then_the_least_urgent_then_the_newest_and_masters_last():
    simulation = Simulation({"cpu": 5}, a={}, b={"guaranteed": {"cpu": 5}})
    borrower = simulation.submit_workload("a", make_size(1), 4, master=make_size(1))
    simulation.advance_time(2)
    (master,), (idle, low_priority, old, new) = (
        borrower.list_allocations(PodRole.MASTER),
        borrower.list_allocations(PodRole.TASK),
    )
    idle.idle, idle.busy, low_priority.priority, new.started_at, master.started_at = True, False, 9, 50, 99
    order = []
    for _ in range(5):
        simulation.submit_workload("b", make_size(1))
        simulation.scheduler.schedule(100)
        plan = plan_preemption(simulation.scheduler, 100)
        order += [
            allocation
            for allocation in (*plan.allocations_to_drain, *plan.allocations_to_preempt)
            if allocation not in order
        ]
    assert order == [idle, low_priority, new, old, master]


def create_borrowing_simulation(**queues) -> tuple[Simulation, Workload]:
    """Return a simulation in which queue `a` uses the whole cluster, and the workload that does so."""
    simulation = Simulation({"cpu": 4}, **EQUAL_GUARANTEES | queues)
    borrower = simulation.submit_workload("a", make_size(1), 4)
    simulation.advance_time()
    return simulation, borrower


def test_no_more_than_the_guarantee_is_preempted():
    simulation, _ = create_borrowing_simulation()
    simulation.submit_workload("b", make_size(1), 4)
    simulation.advance_time(5 * GRACE_SECONDS)
    assert (simulation.get_used_cores("a"), simulation.get_used_cores("b"), len(simulation.preempted)) == (2, 2, 2)


def test_a_non_preemptible_queue_is_not_preempted():
    simulation, _ = create_borrowing_simulation(a={"preemptible": False})
    simulation.submit_workload("b", make_size(1))
    simulation.advance_time(5 * GRACE_SECONDS)
    assert simulation.get_used_cores("a") == 4


def test_a_slowly_terminating_pod_causes_no_second_victim():
    simulation, _ = create_borrowing_simulation()
    simulation.submit_workload("b", make_size(1))
    simulation.scheduler.schedule(2)
    (victim,) = plan_preemption(simulation.scheduler, 2).allocations_to_preempt
    victim.terminating = True
    assert not any(plan_preemption(simulation.scheduler, now).allocations_to_preempt for now in range(3, 100))


def test_a_warning_is_withdrawn_when_the_demand_is_cancelled():
    simulation, borrower = create_borrowing_simulation()
    claimant = simulation.submit_workload("b", make_size(1))
    simulation.advance_time()
    assert any(allocation.warned_at for allocation in borrower.running_tasks)
    claimant.unfinished_count = 0
    simulation.advance_time(5 * GRACE_SECONDS)
    assert not simulation.preempted


def test_slots_are_drained_and_not_preempted_for_a_queue_without_a_guarantee():
    simulation, _ = create_borrowing_simulation(a={}, b={})
    simulation.submit_workload("b", make_size(1), 4)
    simulation.scheduler.schedule(2)
    plan = plan_preemption(simulation.scheduler, 2)
    assert (len(plan.allocations_to_drain), plan.allocations_to_preempt) == (2, {})


def test_victims_for_an_unschedulable_pod_are_on_one_node():
    simulation = Simulation({"cpu": 8}, a={}, b={"guaranteed": {"cpu": 4}})
    borrower = simulation.submit_workload("a", make_size(1), 5)
    simulation.advance_time()
    for allocation, node in zip(borrower.running_tasks, "xxxyy", strict=True):
        allocation.node = node
    application = simulation.scheduler.add_application("large", "ns", "b", (99,))
    nodes = dict.fromkeys("xy", resource_math.parse_resources({"cpu": 4}))
    plan = plan_preemption(
        simulation.scheduler, 10, [UnschedulablePod(application, make_size(3), ["x", "y"], 1)], nodes
    )
    assert ([allocation.node for allocation in plan.allocations_to_preempt], plan.reserved_nodes) == (
        ["y"],
        {"y": application},
    )


def test_a_node_is_reserved_for_a_pod_that_smaller_pods_starve():
    simulation = Simulation({"cpu": 4})
    simulation.scheduler.set_capacity(simulation.scheduler.capacity, enforces_cluster_capacity=False)
    simulation.advance_time(5)
    stream = simulation.submit_workload("default", make_size(1), 2)
    simulation.advance_time()
    for allocation in stream.running_tasks:
        allocation.node = "x"
    pod = UnschedulablePod(
        simulation.scheduler.add_application("large", "ns", "default", (99,)), make_size(2), ["x"], 1
    )
    nodes = {"x": resource_math.parse_resources({"cpu": 2})}
    assert not plan_preemption(simulation.scheduler, 10, [pod], nodes).reserved_nodes
    plan = plan_preemption(simulation.scheduler, 100, [pod], nodes)
    assert (set(plan.allocations_to_drain), plan.allocations_to_preempt, list(plan.reserved_nodes)) == (
        set(stream.running_tasks),
        {},
        ["x"],
    )
