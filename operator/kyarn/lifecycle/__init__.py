"""YARN's state machines and retry rules. Nothing here does I/O or reads a clock."""
