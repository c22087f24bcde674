"""An ApplicationMaster's asks, its containers, and the changes not yet sent to the operator. No I/O.

Both sides decrement an ask's count: the operator when it grants a container, and the program when it polls. Grants that
the program has not polled yet are subtracted from the count that is sent. Surplus grants, which the program no longer
asks for, are released without being delivered.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable

from kyarn.client.amrm.messages import Container, ContainerStatus, Events, Json

# For deduplication. A completion is resent only until it is acknowledged, and at most 10,000 containers exist at once.
_MAX_COMPLETED_IDS = 20_000

AskKey = tuple[int, int]  # (priority, request id)


class RequestTable:
    def __init__(self) -> None:
        self.held_ids: set[str] = set()
        self.started_ids: set[str] = set()
        self._completed_ids: OrderedDict[str, None] = OrderedDict()
        self._pending_events = Events([], [], [])
        self._undelivered_counts: Counter[AskKey] = Counter()
        self._surplus_ids: set[str] = set()
        self._asks: dict[AskKey, Json] = {}
        self._releasing_ids: set[str] = set()
        self._blacklist: set[str] = set()
        self._report: Json = {}
        self._unsent_asks: set[AskKey] = set()
        self._unsent_releases: set[str] = set()
        self._unsent_nodes: set[str] = set()
        self._unsent_fields: set[str] = set()

    @property
    def has_pending_events(self) -> bool:
        return bool(self._pending_events)

    @property
    def has_unsent_requests(self) -> bool:
        """Whether an ask, a release or a blacklist change has not been sent yet."""
        return bool(self._unsent_asks or self._unsent_releases or self._unsent_nodes)

    def is_known(self, container_id: str) -> bool:
        return container_id in self.held_ids or container_id in self._completed_ids

    def ask(self, ask: Json) -> None:
        key = _get_ask_key(ask)
        if ask != self._asks.get(key) and (ask["count"] or key in self._asks):
            self._asks[key] = ask
            self._unsent_asks.add(key)

    def release(self, container_ids: Iterable[str]) -> None:
        new_ids = self.held_ids.intersection(container_ids) - self._releasing_ids
        self._releasing_ids |= new_ids
        self._unsent_releases |= new_ids

    def blacklist(self, add: Iterable[str], remove: Iterable[str]) -> None:
        blacklist = self._blacklist.union(add).difference(remove)
        self._unsent_nodes |= blacklist ^ self._blacklist
        self._blacklist = blacklist

    def report(self, fields: Json) -> None:
        self._unsent_fields.update(name for name, value in fields.items() if self._report.get(name) != value)
        self._report.update(fields)

    def get_final_report(self) -> Json:
        return {name: value for name, value in self._report.items() if name != "progress"}

    def take_unsent_changes(self) -> Json:
        """Returns the changes for the next allocate, and marks them as sent."""
        body = {name: self._report[name] for name in self._unsent_fields}
        if self._unsent_asks:
            body["asks"] = [self._take_outstanding_ask(key) for key in sorted(self._unsent_asks)]
        if self._unsent_releases:
            body["release"] = sorted(self._unsent_releases)
        if self._unsent_nodes:
            body["blacklist"] = {
                "add": sorted(self._unsent_nodes & self._blacklist),
                "remove": sorted(self._unsent_nodes - self._blacklist),
            }
        for unsent in (self._unsent_asks, self._unsent_releases, self._unsent_nodes, self._unsent_fields):
            unsent.clear()
        return body

    def _take_outstanding_ask(self, key: AskKey) -> Json:
        ask = self._asks[key]
        if not ask["count"]:
            del self._asks[key]
        return {**ask, "count": max(0, ask["count"] - self._undelivered_counts[key])}

    def mark_for_resend(self, body: Json) -> None:
        """Marks all state as unsent: the operator rejected `body` and, if it restarted, lost all earlier changes."""
        for ask in body.get("asks", ()):
            self._asks.setdefault(_get_ask_key(ask), {**ask, "count": 0})
        self._unsent_asks = set(self._asks)
        self._unsent_releases = set(self._releasing_ids)
        self._unsent_nodes |= self._blacklist.union(body.get("blacklist", {}).get("remove", ()))
        self._unsent_fields = set(self._report)

    def withdraw_asks(self, body: Json) -> None:
        """Cancels the asks of the rejected allocate `body`, except those that the program has replaced since."""
        for key in {_get_ask_key(ask) for ask in body.get("asks", ())} - self._unsent_asks:
            self._asks[key] = {"priority": key[0], "requestId": key[1], "count": 0}
        self.mark_for_resend(body)

    def receive_containers(
        self, *, recovered: Iterable[Json], allocated: Iterable[Json], completed: Iterable[Json]
    ) -> None:
        for container in map(Container.from_json, recovered):
            if not self.is_known(container.id):
                self.held_ids.add(container.id)
                self._pending_events.recovered.append(container)
        for container in map(Container.from_json, allocated):
            if not self.is_known(container.id):
                self.held_ids.add(container.id)
                self._undelivered_counts[container.priority, container.request_id] += 1
                self._pending_events.allocated.append(container)
        for status in map(ContainerStatus.from_json, completed):
            if status.id not in self._completed_ids:
                self._mark_completed(status.id)
                self._pending_events.completed.append(status)

    def add_preemption_warnings(self, container_ids: Iterable[str]) -> None:
        self._pending_events = self._pending_events._replace(warned=(*self._pending_events.warned, *container_ids))

    def _mark_completed(self, container_id: str) -> None:
        for ids in (self.held_ids, self.started_ids, self._releasing_ids, self._unsent_releases):
            ids.discard(container_id)
        self._completed_ids[container_id] = None
        if len(self._completed_ids) > _MAX_COMPLETED_IDS:
            self._completed_ids.popitem(last=False)

    def deliver_events(self) -> Events:
        """Returns the pending events and clears them. Releases surplus grants, and omits their completions."""
        pending_events, self._pending_events = self._pending_events, Events([], [], [])
        self._undelivered_counts.clear()
        events = Events(pending_events.recovered, [], [], pending_events.warned)
        for container in pending_events.allocated:
            key = (container.priority, container.request_id)
            ask = self._asks.get(key)
            if ask and ask["count"]:
                ask["count"] -= 1
                events.allocated.append(container)
                if not ask["count"] and key not in self._unsent_asks:
                    del self._asks[key]
            else:
                self._surplus_ids.add(container.id)
                self.release([container.id])
        for status in pending_events.completed:
            if status.id in self._surplus_ids:
                self._surplus_ids.remove(status.id)
            else:
                events.completed.append(status)
        return events


def _get_ask_key(ask: Json) -> AskKey:
    return ask["priority"], ask["requestId"]
