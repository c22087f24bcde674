"""Reads the process's Prometheus registry, which all tests share."""

from prometheus_client import REGISTRY


def measure_growth(name, **labels):
    """Returns a function that gives the sample's increase since this call."""
    initial_value = REGISTRY.get_sample_value(name, labels)
    return lambda: REGISTRY.get_sample_value(name, labels) - initial_value
