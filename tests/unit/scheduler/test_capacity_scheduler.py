"""Properties that hold for every queue hierarchy and every load."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kyarn.scheduler import resource_math
from kyarn.scheduler.model import PodRole, ResourceLimit
from tests.unit.scheduler.simulation import FOREVER, GRACE_SECONDS, Simulation, make_size

CAPACITY = {"cpu": 24, "memory": "48Gi", "pods": 100}
LEAVES = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "c": None}
property_settings = settings(max_examples=60)


@st.composite
def generate_queues(draw, *, limited=True):
    """Every limit fits the largest workload of `generate_loads`, with its master."""
    queues = {}
    for name, parent in {"a": None, "b": None, **LEAVES}.items():
        spec = {"parent": parent, "ordering": draw(st.sampled_from(["FIFO", "Fair"]))}
        if cores := draw(st.integers(0, 4)) * (1 + (parent is None)):
            spec["guaranteed"] = {"cpu": cores, "memory": f"{2 * cores}Gi"}
        if limited:
            spec["max"] = draw(st.none() | st.fixed_dictionaries({"cpu": st.integers(13, 20)}))
            spec["namespaceMax"] = draw(st.sampled_from([None, None, {"pods": 5}]))
            spec["masterShare"] = draw(st.sampled_from([None, "10%", "100%"]))
            spec["maxRunningApplications"] = draw(st.sampled_from([None, None, 1, 3]))
        queues[name] = spec
    return queues


def generate_loads(seconds, **fixed):
    fields = {
        "queue": st.sampled_from(sorted(LEAVES)),
        "task_size": st.builds(make_size, st.integers(1, 3), st.integers(1, 6)),
        "task_count": st.integers(1, 4),
        "seconds": seconds,
        "gang": st.booleans(),
        "master": st.none() | st.just(make_size(1)),
        "namespace": st.sampled_from(["x", "y"]),
        "priority": st.integers(0, 1),
    }
    load = st.fixed_dictionaries(fields | {name: st.just(value) for name, value in fixed.items()})
    return st.lists(st.tuples(st.integers(0, 2), load), min_size=8, max_size=24)


def submit_load(simulation: Simulation, load, check=None):
    for delay_seconds, fields in load:
        simulation.submit_workload(**fields)
        simulation.advance_time(delay_seconds, check)


def assert_within_limits(simulation: Simulation):
    """Sum the allocations independently, which also verifies the scheduler's accounting."""
    pods = [allocation for workload in simulation.workloads for allocation in workload.application.allocations.values()]
    for queue in simulation.scheduler.queues.values():
        queue_pods = [pod for pod in pods if queue in pod.application.queue.path]
        used = resource_math.sum_resources(pod.size for pod in queue_pods)
        assert used == queue.capacity_limit.used
        assert not resource_math.find_insufficient_resource(
            used, resource_math.parse_resources(queue.config.spec.max or CAPACITY), {}
        )
        assert len({pod.application for pod in queue_pods}) <= (queue.config.spec.max_running_applications or FOREVER)
        masters = [pod.size for pod in queue_pods if pod.role is PodRole.MASTER]
        if len(masters) > 1 and not any(child.guaranteed for child in queue.config.children):
            assert not resource_math.find_insufficient_resource(
                resource_math.sum_resources(masters), queue.capacity_limit.master_limit.maximum, {}
            )
        for namespace in "xy" if queue.name in LEAVES and queue.config.spec.namespace_max else ():
            assert sum(pod.application.namespace == namespace for pod in queue_pods) <= 5
    assert sum(pod.application.namespace == "x" for pod in pods) <= 6


@property_settings
@given(generate_queues(), generate_loads(st.integers(1, 30)))
def test_no_maximum_is_exceeded_and_every_workload_finishes(queues, load):
    simulation = Simulation(CAPACITY, **queues)
    simulation.scheduler.set_quota("x", resource_math.parse_resources({"pods": 6}))
    submit_load(simulation, load, assert_within_limits)
    simulation.run_to_completion(4000, assert_within_limits)
    assert not any(
        queue.capacity_limit.used or queue.application_count for queue in simulation.scheduler.queues.values()
    )
    assert not simulation.scheduler.allocator.contended_limits


def assert_no_idle_capacity(simulation: Simulation):
    waiting = [
        demand
        for workload in simulation.workloads
        for demand in workload.application.demands.values()
        if demand.pending_count
    ]
    for demand in waiting:
        # A pending demand must exceed some limit, counting the other blocked demands' reservations.
        def is_blocked(limit: ResourceLimit, required, demand=demand):
            rivals = [rival for rival in waiting if rival is not demand and rival.demand_queue]
            reserved = resource_math.sum_resources(
                amount for rival in rivals for other, amount in rival.get_limit_checks() if other is limit
            )
            is_paused = limit.is_paused(simulation.now)
            return is_paused or resource_math.find_insufficient_resource(
                required, limit.maximum, resource_math.add_resources(limit.used, reserved)
            )

        assert any(is_blocked(*check) for check in demand.get_limit_checks())
    if waiting:
        assert any(
            resource_math.find_insufficient_resource(required, limit.maximum, limit.used)
            for demand in waiting
            for limit, required in demand.get_limit_checks()
        )


@property_settings
@given(generate_queues(), generate_loads(st.integers(1, 30)))
def test_no_capacity_idles_unless_it_is_reserved(queues, load):
    simulation = Simulation(CAPACITY, **queues)
    submit_load(simulation, load, assert_no_idle_capacity)
    simulation.run_to_completion(4000, assert_no_idle_capacity)


@property_settings
@given(generate_queues(), generate_loads(st.just(FOREVER), master=None))
def test_reservations_expire_when_no_pod_ends(queues, load):
    simulation = Simulation(CAPACITY, **queues)
    submit_load(simulation, load)
    simulation.advance_time(150)
    for workload in simulation.workloads:
        for demand in (demand for demand in workload.application.demands.values() if demand.pending_count):
            assert any(
                resource_math.find_insufficient_resource(required, limit.maximum, limit.used)
                for limit, required in demand.get_limit_checks()
            )


@property_settings
@given(generate_queues(limited=False), generate_loads(st.just(FOREVER), master=None), st.permutations(sorted(LEAVES)))
def test_every_guarantee_is_reached(queues, load, order):
    simulation = Simulation(CAPACITY, **queues)
    simulation.submit_workload("default", make_size(1, 2), 12)
    submit_load(simulation, [(delay_seconds, fields | {"queue": "default"}) for delay_seconds, fields in load])
    for leaf in order:
        simulation.submit_workload(leaf, make_size(1, 2), 30)
        simulation.advance_time(1)
    simulation.advance_time(4 * GRACE_SECONDS)
    for leaf in LEAVES:
        assert (
            simulation.get_used_cores(leaf)
            >= simulation.scheduler.queues[leaf].config.guaranteed.get("cpu", 0) // resource_math.MILLIS_PER_UNIT
        )


@property_settings
@given(generate_queues(), generate_loads(st.just(FOREVER)))
def test_preemption_converges(queues, load):
    simulation = Simulation(CAPACITY, **queues)
    submit_load(simulation, load)
    simulation.advance_time(150)
    preempted_count = len(simulation.preempted)
    simulation.advance_time(100)
    assert len(simulation.preempted) == preempted_count


@property_settings
@given(st.sampled_from(["FIFO", "Fair"]), st.integers(4, 8), st.integers(2, 70), st.booleans())
def test_a_stream_of_small_asks_starves_no_large_one(ordering, pods, seconds, same_queue):
    simulation = Simulation({"cpu": 8}, one={"ordering": ordering}, two={})
    large = None
    while not (large and large.started_at):
        assert simulation.now < 10 * seconds + 60
        if simulation.now >= seconds and not large:
            large = simulation.submit_workload("one", make_size(1), pods, gang=True)
        simulation.submit_workload("one" if same_queue else "two", make_size(1), 1, seconds)
        simulation.advance_time(1 + seconds // 10)


@property_settings
@given(generate_queues(limited=False), generate_loads(st.integers(1, 30)), st.data())
def test_accounting_survives_moves_and_queue_deletions(queues, load, data):
    simulation = Simulation(CAPACITY, **queues)
    submit_load(simulation, load)
    for workload in list(simulation.workloads):
        if workload.finished_at is None:
            simulation.scheduler.move_application(workload.application, data.draw(st.sampled_from(sorted(LEAVES))))
        queues.pop(data.draw(st.sampled_from(["a", "b1", "c", "none"])), None)
        simulation.configure_queues(**queues)
        simulation.advance_time(1)
    simulation.run_to_completion(4000)
    assert not simulation.scheduler.root.capacity_limit.used
