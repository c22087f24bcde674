"""The node cache's metrics."""

from prometheus_client import Counter, Gauge

from kyarn.server import monitoring

# By the answer to a claim. One who is told to wait asks again, and is counted then.
LOOKUP_RESULTS = {"present": "hit", "granted": "miss", "uncached": "bypass"}

LOOKUPS = monitoring.create_counter(
    "kyarn_cache_lookups_total", "Files that pods asked for.", "result", LOOKUP_RESULTS.values()
)
SERVED_BYTES = Counter("kyarn_cache_served_bytes_total", "Bytes of cached files sent to pods.")
USED_BYTES = Gauge("kyarn_cache_used_bytes", "What the cached files take.")
TARGET_BYTES = Gauge("kyarn_cache_target_bytes", "The size past which files are removed.")
SHUFFLE_USED_BYTES = Gauge("kyarn_shuffle_used_bytes", "What MapReduce's map output takes.")
SHUFFLE_LIMIT_BYTES = Gauge("kyarn_shuffle_limit_bytes", "The size past which map output is refused.")
