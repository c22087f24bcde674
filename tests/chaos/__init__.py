"""A seeded run of a mixed load under faults, checked against an event log that the workloads write themselves."""
