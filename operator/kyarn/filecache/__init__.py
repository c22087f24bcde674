"""The node cache: it stores the files that sidecars download, for the other pods on its node. It never downloads."""
