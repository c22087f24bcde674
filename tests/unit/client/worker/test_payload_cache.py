from kyarn.client.worker import payload_cache
from kyarn.client.worker.protocol import SALT_BYTES, Call


class RecordingStore(list):
    def get_upload(self, digest):
        self.append(digest)
        return [digest.encode() * 10, bytes(SALT_BYTES)]


def test_the_least_recently_used_segments_are_evicted_but_never_the_current_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(payload_cache, "MAX_UNUSED_BYTES", 10)
    downloads = RecordingStore()
    cache = payload_cache.PayloadCache(downloads, tmp_path)
    for digests in "abc", "b", "d":
        cache.fetch_segments(Call(1, [b"inline"], list(digests)))
        assert [(tmp_path / digest).read_text() for digest in digests] == [digest * 10 for digest in digests]
    assert (downloads, sorted(path.name for path in tmp_path.iterdir())) == (list("abcd"), ["b", "d"])
