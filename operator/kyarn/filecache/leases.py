"""Records which sidecar is downloading each file. A holder's leases expire together when it stops renewing them."""

import asyncio
import collections
from dataclasses import dataclass, field

LEASE_SECONDS = 8.0
MAX_LEASES_PER_NAMESPACE = 4096


@dataclass
class Lease:
    holder: tuple[str, str]
    """The namespace, and a random name that only the holding sidecar knows."""
    has_waiters: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class LeaseTable:
    def __init__(self) -> None:
        self._leases: dict[str, Lease] = {}
        self._names_by_holder: dict[tuple[str, str], set[str]] = {}
        self._expiry_times: dict[tuple[str, str], float] = {}
        self._counts_by_namespace: collections.Counter[str] = collections.Counter()

    def get_active_lease(self, name: str, now: float) -> Lease | None:
        if (lease := self._leases.get(name)) and self._expiry_times[lease.holder] <= now:
            self.end(name)
        return self._leases.get(name)

    def grant(self, name: str, holder: tuple[str, str], now: float) -> bool:
        if self._counts_by_namespace[holder[0]] >= MAX_LEASES_PER_NAMESPACE:
            return False
        self._counts_by_namespace[holder[0]] += 1
        self._leases[name] = Lease(holder)
        self._names_by_holder.setdefault(holder, set()).add(name)
        self._expiry_times[holder] = now + LEASE_SECONDS
        return True

    def renew(self, holder: tuple[str, str], now: float) -> bool:
        """Returns whether another pod is waiting for one of the holder's files."""
        if holder not in self._names_by_holder:
            return False
        self._expiry_times[holder] = now + LEASE_SECONDS
        return any(self._leases[name].has_waiters for name in self._names_by_holder[holder])

    def end(self, name: str) -> None:
        if lease := self._leases.pop(name, None):
            self._counts_by_namespace -= collections.Counter([lease.holder[0]])
            self._names_by_holder[lease.holder].remove(name)
            if not self._names_by_holder[lease.holder]:
                del self._names_by_holder[lease.holder], self._expiry_times[lease.holder]
            lease.ended.set()

    def expire(self, now: float) -> None:
        for name in list(self._leases):
            self.get_active_lease(name, now)
