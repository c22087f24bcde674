"""The models of the custom resources and of the ApplicationMaster API, ids, constants, and the rules on them.

The sidecar, the built-in master and the CLI start without pydantic. They import only the modules that do not use it:
constants, ids, outputs, quantities, queue_limits, queue_tree, sidecar_protocol, submission and task_indexes.
"""
