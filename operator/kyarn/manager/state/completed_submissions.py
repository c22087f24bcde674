"""YARN's max-completed-applications. Hadoop clients set no TTL, and never delete what they submit."""

from kyarn.manager.state.application import RMApp


class CompletedSubmissions:
    def __init__(self) -> None:
        self._finish_times_by_namespace: dict[str, dict[RMApp, str]] = {}

    def add(self, app: RMApp, finish_time: str) -> None:
        if not app.removed:
            self._finish_times_by_namespace.setdefault(app.namespace, {})[app] = finish_time

    def remove(self, app: RMApp) -> None:
        if finish_times := self._finish_times_by_namespace.get(app.namespace):
            finish_times.pop(app, None)
            if not finish_times:
                del self._finish_times_by_namespace[app.namespace]

    def find_excess(self, namespace: str, limit: int) -> RMApp | None:
        """The application that ended first, if the namespace has more than `limit`."""
        finish_times = self._finish_times_by_namespace.get(namespace, {})
        return min(finish_times, key=finish_times.__getitem__) if len(finish_times) > limit else None
