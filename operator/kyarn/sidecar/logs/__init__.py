"""Log aggregation: uploads the logs of a slot's containers to the store while they run."""

from kyarn.sidecar.logs.aggregator import LogAggregator

__all__ = ["LogAggregator"]
