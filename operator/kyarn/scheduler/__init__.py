"""YARN's CapacityScheduler: decides which application gets the next pod, and which pods are preempted.

The package does no I/O and reads no clock: callers pass the time in.

- `resource_math`: arithmetic on resource lists.
- `queue_hierarchy`: each queue's configuration, with inherited policies and absolute quantities.
- `model`: queues, limits, applications, allocations and demands.
- `allocator`: grants permits to waiting demands, in scheduling order.
- `capacity_scheduler`: the interface for the manager, and the accounting.
- `usage_projection` and `preemption_policy`: choose the allocations to drain or preempt.
"""
