"""The parts of the sidecar that only Hadoop applications use."""
