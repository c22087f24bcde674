"""The rules of RMApp, RMAppAttempt, RMContainer and Slot. They make no Kubernetes call.

A function that a reconcile calls returns the deadline of its next timeout. A function that handles an event, such as a
sidecar's status or a master's call, enqueues the application. Queries (`get_`, `find_`, `is_`) do neither.
"""
