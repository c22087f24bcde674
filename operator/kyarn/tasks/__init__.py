"""The built-in ApplicationMaster, which runs `spec.tasks`."""
