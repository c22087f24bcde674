"""A namespace's storage usage. It is summed from a listing at start-up, so no counter needs to be persisted."""

from collections.abc import Iterator
from contextlib import contextmanager

_BLOCK_BYTES = 4096


class RequestRejectedError(Exception):
    """The store rejects the request, with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def round_up_to_blocks(size: int) -> int:
    """The size charged for an object: at least one block, so that the quota also limits the object count."""
    return max(1, -(-size // _BLOCK_BYTES)) * _BLOCK_BYTES


class StorageQuota:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def check(self, size: int) -> None:
        if self.used + round_up_to_blocks(size) > self.limit:
            raise RequestRejectedError(
                507,
                f"the namespace's quota in the store is full: it uses {self.used:,} of {self.limit:,} bytes, "
                f"and this needs {round_up_to_blocks(size):,} more",
            )

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Charges `size` while an object is written, and refunds it if the write fails."""
        self.check(size)
        self.charge(size)
        try:
            yield
        except BaseException:
            self.refund(size)
            raise

    def charge(self, size: int) -> None:
        self.used += round_up_to_blocks(size)

    def refund(self, size: int) -> None:
        self.used -= round_up_to_blocks(size)
