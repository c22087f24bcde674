"""The in-memory records (RMContext) and their persistence (RMStateStore).

After a restart, every record is rebuilt from the custom resources, the pods and the sidecars' statuses.
"""
