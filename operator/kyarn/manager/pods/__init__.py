"""Pod specs, pod status and cluster capacity. No I/O."""
