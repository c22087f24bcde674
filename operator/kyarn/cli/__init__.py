"""The `kyarn` command, also installed as `kubectl yarn`."""
