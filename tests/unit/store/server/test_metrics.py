import threading

import pytest
from prometheus_client import REGISTRY

from kyarn.endpoint import HttpError
from kyarn.sidecar.logs.uploader import ChunkUploader
from kyarn.store.server import metrics
from tests.support.harness import wait_until
from tests.support.operator.metric_helpers import measure_growth
from tests.support.servers.store import StoreServer, build_chunk


def test_log_lag_includes_the_wait_in_the_pod(tmp_path):
    get_lag_sum, get_lag_count = (
        measure_growth("kyarn_store_log_lag_seconds_sum"),
        measure_growth("kyarn_store_log_lag_seconds_count"),
    )
    with StoreServer(tmp_path) as store:
        uploader = ChunkUploader(store.create_endpoint(), "slot", threading.RLock(), lambda: None)
        store.stop()
        uploader.enqueue(build_chunk((1, "stdout", 0, b"late")))
        thread = threading.Thread(target=uploader.run, daemon=True)
        thread.start()
        wait_until(lambda: uploader.last_error, "a failed try")
        store.start()
        wait_until(lambda: uploader.is_idle, "the chunk to be stored")
        uploader.stop()
        thread.join()
    assert get_lag_count() == 1
    assert get_lag_sum() >= 0.25  # the backoff before the second try


def test_a_full_quota_is_reported_in_metrics(tmp_path):
    get_rejection_count = measure_growth("kyarn_store_refusals_total", code="507")
    with StoreServer(tmp_path, quota=4 * 4096) as store:
        metrics.register_usage_gauges(store.catalog)
        client = store.create_client("write")
        client.put_upload(bytes(3 * 4096))
        with pytest.raises(HttpError, match="quota"):
            client.put_upload(bytes(2 * 4096))
    used, ratio = (REGISTRY.get_sample_value(f"kyarn_store_{name}") for name in ("used_bytes", "fullest_quota_ratio"))
    assert (used, ratio, get_rejection_count()) == (3 * 4096, 0.75, 1)
