"""The store's metrics. None has a namespace label: its cardinality is unbounded, and /metrics needs no token."""

from prometheus_client import Counter, Gauge

from kyarn.server import monitoring
from kyarn.store.server.catalog import Catalog

LOG_LAG = monitoring.create_latency_histogram(
    "kyarn_store_log_lag_seconds", "From a sidecar's packing of a log chunk to its storing."
)
LOG_BYTES = Counter("kyarn_store_log_bytes_total", "Compressed bytes of logs taken.")
REJECTED_REQUESTS = monitoring.create_counter(
    "kyarn_store_refusals_total", "Requests turned down.", "code", [400, 401, 403, 404, 408, 409, 410, 411, 413, 507]
)
STORAGE_FAILURES = Counter("kyarn_store_faults_total", "Requests that failed on the volume or the bucket.")
_USED_BYTES = Gauge("kyarn_store_used_bytes", "What all namespaces keep.")
_MAX_QUOTA_RATIO = Gauge("kyarn_store_fullest_quota_ratio", "The share of its quota that the fullest namespace uses.")


def register_usage_gauges(catalog: Catalog) -> None:
    _USED_BYTES.set_function(lambda: sum(quota.used for quota in catalog.list_quotas()))
    _MAX_QUOTA_RATIO.set_function(
        lambda: max((quota.used / max(quota.limit, 1) for quota in catalog.list_quotas()), default=0)
    )
