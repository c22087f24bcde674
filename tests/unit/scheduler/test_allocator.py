from kyarn.scheduler import resource_math
from tests.unit.scheduler.simulation import GRACE_SECONDS, Simulation, make_size

EQUAL_GUARANTEES = {"a": {"guaranteed": {"cpu": "50%"}}, "b": {"guaranteed": {"cpu": "50%"}}}


def test_idle_capacity_is_lent_by_dominant_share():
    # The example of the paper on Dominant Resource Fairness.
    simulation = Simulation({"cpu": 9, "memory": "18Gi"}, a={}, b={})
    a, b = simulation.submit_workload("a", make_size(1, 4), 9), simulation.submit_workload("b", make_size(3, 1), 9)
    simulation.advance_time()
    assert (len(a.running_tasks), len(b.running_tasks)) == (3, 2)


def test_priority_precedes_age_and_is_capped_at_max_priority():
    simulation = Simulation({"cpu": 1}, q={"maxPriority": 5})
    workloads = [simulation.submit_workload("q", make_size(1), 1, 2, priority=priority) for priority in (0, 5, 9, 0, 1)]
    simulation.run_to_completion(20)
    assert [workload.started_at for workload in workloads] == [7, 1, 3, 9, 5]


def test_fair_ordering_splits_a_queue_and_fifo_does_not():
    for ordering, expected in ("Fair", [2, 2, 2]), ("FIFO", [6, 0, 0]):
        simulation = Simulation({"cpu": 6}, q={"ordering": ordering})
        workloads = [simulation.submit_workload("q", make_size(1), 6) for _ in range(3)]
        simulation.advance_time()
        assert [len(workload.running_tasks) for workload in workloads] == expected


def test_a_demand_blocked_on_gpus_does_not_block_cpu_only_demands():
    simulation = Simulation({"cpu": 8, "x/gpu": 1})
    simulation.submit_workload("default", make_size(1, **{"x/gpu": 1}), 5)
    cpu_only = simulation.submit_workload("default", make_size(1), 4)
    simulation.advance_time()
    assert len(cpu_only.running_tasks) == 4


def test_a_demand_larger_than_the_cluster_is_bypassed_until_the_cluster_grows():
    simulation = Simulation({"cpu": 4})
    large, small = (
        simulation.submit_workload("default", make_size(6)),
        simulation.submit_workload("default", make_size(1)),
    )
    simulation.advance_time()
    assert (large.started_at, small.started_at) == (None, 1)
    simulation.scheduler.set_capacity(resource_math.parse_resources({"cpu": 8}))
    simulation.advance_time()
    assert large.started_at == 2


def test_the_first_master_may_be_above_the_share():
    simulation = Simulation({"cpu": 10}, q={"masterShare": "10%"})
    first, second = (simulation.submit_workload("q", make_size(1), 1, 5, master=make_size(4)) for _ in range(2))
    simulation.run_to_completion(30)
    assert second.started_at > first.finished_at


def test_masters_of_other_queues_do_not_block_a_guarantee():
    simulation = Simulation({"cpu": 4}, **EQUAL_GUARANTEES)
    for _ in range(2):
        simulation.submit_workload("a", make_size(1), master=make_size(1))
    simulation.advance_time(2)
    guaranteed = simulation.submit_workload("b", make_size(1), master=make_size(1))
    simulation.advance_time(4 * GRACE_SECONDS)
    assert guaranteed.started_at


def test_minimum_task_resources_prevent_a_master_deadlock():
    simulation = Simulation({"cpu": 4})
    for _ in range(5):
        simulation.submit_workload(
            "default", make_size(1), 3, 5, gang=True, master=make_size(1)
        ).application.minimum_task_resources = make_size(3)
    simulation.run_to_completion(40)
    assert not simulation.preempted


def test_master_admission_resumes_when_the_demand_that_paused_it_is_gone():
    simulation = Simulation({"cpu": 5}, q={"masterShare": "100%"})
    simulation.submit_workload("q", make_size(1), master=make_size(1))
    blocked = simulation.submit_workload("q", make_size(4), master=make_size(1))
    simulation.advance_time(2)
    blocked.unfinished_count = 0
    later = simulation.submit_workload("q", make_size(1), master=make_size(1))
    simulation.advance_time(3)
    assert later.started_at


def test_a_master_that_is_preempted_for_a_deadlock_is_not_admitted_again_at_once():
    simulation = Simulation({"cpu": 24}, q={"ordering": "Fair", "namespaceMax": {"pods": 5}, "masterShare": "100%"})
    workloads = [simulation.submit_workload("q", make_size(1), 4, 5, gang=True, master=make_size(1)) for _ in range(2)]
    simulation.run_to_completion(100)
    assert workloads[0].finished_at < workloads[1].started_at
