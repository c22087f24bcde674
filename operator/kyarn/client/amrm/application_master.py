"""The ApplicationMaster: requests containers, starts commands in them, and receives their completions."""

from __future__ import annotations

import json
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal

from kyarn.client.amrm.heartbeat import Heartbeat
from kyarn.client.amrm.messages import (
    AttemptEnded,
    ContainerStatus,
    Events,
    Json,
    Launch,
    MasterError,
    Registration,
    drop_none_values,
)
from kyarn.endpoint import Endpoint, TokenRenewingEndpoint

if TYPE_CHECKING:
    from kyarn.store.client import StoreClient

MAX_CHECKPOINT_BYTES = 65_536  # the limit in kyarn.api.status, which is not shipped into users' images
# Containers for each request. This many launches fit in one, even with a large environment or inline file.
_BATCH_SIZE = 100
_RECONNECT_DELAY_SECONDS = 0.25
_STORE_TOKEN_RENEW_SECONDS = 24 * 3600  # much less than the token's lifetime

FinalStatus = Literal["SUCCEEDED", "FAILED", "KILLED"]
Signal = Literal["HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM"]


class MasterBase:
    """The non-blocking methods that the sync and async masters share. Thread-safe."""

    info: Registration
    """The identity of this attempt. Set by `register`."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat

    @property
    def headroom(self) -> Mapping[str, str]:
        """The additional resources that the application could be allocated, as of the last heartbeat."""
        return self._heartbeat.headroom

    @property
    def preemption(self) -> Mapping[str, float]:
        """The `time.monotonic` deadline of each container that will be preempted. May include the master's own."""
        return self._heartbeat.preemption

    def ask(
        self,
        count: int,
        *,
        request_id: int = 0,
        priority: int = 0,
        profile: str | None = None,
        resources: Mapping[str, str | float] | None = None,
        nodes: Sequence[str] = (),
        zones: Sequence[str] = (),
        relax_locality: bool = True,
        gang: bool = False,
    ) -> None:
        """Requests `count` containers in addition to those that `poll` has returned. A count of 0 cancels the ask.

        This replaces the ask with the same `priority` and `request_id`, so use a distinct id for each kind of
        container. With `gang`, one `poll` returns all of the containers, or none does.
        If the operator rejects an ask, the next `poll` raises, and the asks of the same heartbeat are cancelled too.
        """
        if count < 0:
            raise MasterError("InvalidResourceRequestException", f"cannot ask for {count} containers")
        ask = {
            "priority": priority,
            "requestId": request_id,
            "count": count,
            "profile": profile,
            "resources": dict(resources) if resources else None,
            "nodes": _to_name_list(nodes) or None,
            "zones": _to_name_list(zones) or None,
            "relaxLocality": None if relax_locality else False,
            "gang": gang or None,
        }
        with self._heartbeat.lock_requests() as requests:
            requests.ask(_copy_as_json(ask))

    def release(self, *container_ids: str) -> None:
        """Releases containers, whether started or not. Each completes with exit status -100 (ABORTED)."""
        with self._heartbeat.lock_requests() as requests:
            for container_id in container_ids:
                if not requests.is_known(container_id):
                    raise MasterError(
                        "InvalidContainerReleaseException", f"{container_id} does not belong to this attempt"
                    )
            requests.release(container_ids)

    def blacklist(self, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        """Updates the set of nodes on which no container may be allocated."""
        with self._heartbeat.lock_requests() as requests:
            requests.blacklist(_to_name_list(add), _to_name_list(remove))

    def report(
        self,
        progress: float | None = None,
        *,
        checkpoint: str | None = None,
        tracking_url: str | None = None,
        summary: Json | None = None,
    ) -> None:
        """Proves liveness, and reports any of the given fields. `progress` is from 0 to 1."""
        if checkpoint is not None and (size := len(checkpoint.encode())) > MAX_CHECKPOINT_BYTES:
            raise ValueError(f"the checkpoint has {size} bytes; the limit is {MAX_CHECKPOINT_BYTES}")
        fields = {"progress": progress, "checkpoint": checkpoint, "trackingUrl": tracking_url, "summary": summary}
        with self._heartbeat.lock_requests() as requests:
            requests.report(_copy_as_json(fields))

    def keep_alive(self, seconds: float) -> AbstractContextManager[None]:
        """Sends heartbeats for at most `seconds` while the body of the with statement runs, even without calls."""
        return self._heartbeat.keep_alive(seconds)

    def wake(self) -> None:
        """Makes the current `poll`, or else the next one, return immediately."""
        self._heartbeat.interrupt()


class ApplicationMaster(MasterBase):
    """The client of the ApplicationMaster API.

    In a pod of mode Protocol it needs no arguments. An Unmanaged master passes `Client.master_endpoint(name)`.

    Calls are retried without a timeout until the operator replies. Waiting in `poll`, or making any other call, proves
    liveness: if the program does neither for `livenessExpirySeconds`, its attempt expires.

    A with statement registers on entry, and finishes with SUCCEEDED on exit. After an exception, a Protocol master does
    not finish, so that the program's exit fails only the attempt. An Unmanaged master finishes with FAILED or KILLED,
    because the operator cannot observe its exit.
    """

    def __init__(
        self,
        endpoint: Endpoint | None = None,
        *,
        host: str | None = None,
        rpc_port: int | None = None,
        tracking_url: str | None = None,
    ) -> None:
        super().__init__(Heartbeat(endpoint or _create_pod_endpoint()))
        self.managed = endpoint is None
        self._register_body = drop_none_values({"host": host, "rpcPort": rpc_port, "trackingUrl": tracking_url})
        self._is_finished = False

    def __enter__(self) -> ApplicationMaster:
        self.register()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._is_finished:
                return
            if error is None:
                self.finish()
            elif not self.managed:
                self._finish_after_error(error)
        finally:
            self.close()

    def _finish_after_error(self, cause: BaseException) -> None:
        try:
            self.finish("FAILED" if isinstance(cause, Exception) else "KILLED", f"{type(cause).__name__}: {cause}")
        except MasterError:
            return  # The attempt has already ended, and `cause` is the error to report.

    def register(self) -> Registration:
        """Registers the attempt. Must be the first call. The first `poll` returns an earlier attempt's containers."""
        self.info = self._heartbeat.register(self._register_body)
        return self.info

    def poll(self, timeout: float | None = None) -> Events:
        """Waits for events, and returns each once. The result is empty after `timeout` seconds, or after `wake`."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        has_reply = threading.Event()
        try:
            while (events := self._heartbeat.take_events(has_reply.set)) is None:
                if not has_reply.wait(min(deadline - time.monotonic(), threading.TIMEOUT_MAX)):
                    return Events([], [], [])
                has_reply.clear()
            return events
        finally:
            self._heartbeat.remove_listener(has_reply.set)

    def __iter__(self) -> Iterator[Events]:
        while True:
            yield self.poll()

    def start(self, *launches: Launch) -> None:
        """Starts commands in allocated containers. A lost container is not an error: `poll` reports its completion."""
        self._call_for_containers("start", "containers", {launch.id: launch.to_json_dict() for launch in launches})

    def stop(self, *container_ids: str) -> None:
        """Sends TERM, then KILL after the grace period. Each container completes with -105 (KILLED_BY_APPMASTER)."""
        self._call_for_containers("stop", "ids", {container_id: container_id for container_id in container_ids})

    def signal(self, signal: Signal, *container_ids: str) -> None:
        """Signals every process of the containers. After a network fault, a signal may arrive twice."""
        self._call_for_containers(
            "signal", "ids", {container_id: container_id for container_id in container_ids}, signal=signal
        )

    def status(self, *container_ids: str) -> list[ContainerStatus]:
        """Returns the state and resource usage of containers. Those that `poll` reported complete may be omitted."""
        return self._call_for_containers(
            "status", "ids", {container_id: container_id for container_id in container_ids}
        )

    def _call_for_containers(
        self, operation: str, list_field: str, items_by_id: Json, **extra_fields: str
    ) -> list[ContainerStatus]:
        """Calls containers/`operation` in batches, and retries the containers whose sidecars are reconnecting."""
        statuses: list[ContainerStatus] = []
        pending_ids = deque(items_by_id)
        while pending_ids:
            batch = [items_by_id[pending_ids.popleft()] for _ in range(min(_BATCH_SIZE, len(pending_ids)))]
            reply = self._heartbeat.call(f"containers/{operation}", {list_field: batch, **extra_fields})
            statuses += map(ContainerStatus.from_json, reply.get("statuses", ()))
            retry_ids = []
            with self._heartbeat.lock_requests() as requests:
                if operation == "start":
                    failed_ids = {failure["id"] for failure in reply["failed"]}
                    requests.started_ids |= (
                        requests.held_ids.intersection(launch["id"] for launch in batch) - failed_ids
                    )
                for failure in reply["failed"]:
                    if failure["exception"] == "RetriableException":
                        retry_ids.append(failure["id"])
                    elif failure["exception"] != "InvalidContainerException" or not requests.is_known(failure["id"]):
                        raise MasterError(failure["exception"], failure["message"])
            if retry_ids:
                time.sleep(_RECONNECT_DELAY_SECONDS)
            pending_ids += retry_ids
        return statuses

    def store(self) -> StoreClient:
        """Returns a client of the store, for this application's outputs and its namespace's uploads."""
        from kyarn.store.client import StoreClient

        if not self.managed:
            raise RuntimeError("an Unmanaged master reaches the store with Client.store()")
        access = self._heartbeat.call("store-access", {})
        if not access.get("url"):
            raise RuntimeError("this installation of kyarn has its store disabled")
        endpoint = TokenRenewingEndpoint(
            access["url"],
            access["token"],
            _read_file_from_variable("KYARN_CA_FILE"),
            fetch_token=lambda: self._heartbeat.call("store-access", {})["token"],
            renew_interval_seconds=_STORE_TOKEN_RENEW_SECONDS,
        )
        return StoreClient(endpoint)

    def finish(self, status: FinalStatus = "SUCCEEDED", diagnostics: str | None = None) -> None:
        """Ends the application without a retry, and stops its containers. Returns when the final status is stored."""
        with self._heartbeat.lock_requests() as requests:
            body = drop_none_values({**requests.get_final_report(), "finalStatus": status, "diagnostics": diagnostics})
        self._heartbeat.call("finish", body, is_final=True)
        self._is_finished = True
        self.close()

    def close(self) -> None:
        """Stops the heartbeats without finishing the application."""
        self._heartbeat.close(AttemptEnded("ApplicationAttemptNotFoundException", "this master is closed"))


def _copy_as_json(fields: Json) -> Json:
    """Deep-copies `fields`, which the heartbeat thread sends later.

    A value that is not JSON serializable must raise in the caller, and later mutations must not affect the request.
    """
    copy: Json = json.loads(json.dumps(drop_none_values(fields)))
    return copy


def _to_name_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _create_pod_endpoint() -> Endpoint:
    if "KYARN_RM_URL" not in os.environ:
        raise RuntimeError(
            "KYARN_RM_URL is not set: run this as the master of an Application with `mode: Protocol`, "
            "or pass the endpoint of an Unmanaged one"
        )
    return Endpoint(
        os.environ["KYARN_RM_URL"],
        _read_file_from_variable("KYARN_TOKEN_FILE").strip(),
        _read_file_from_variable("KYARN_CA_FILE"),
    )


def _read_file_from_variable(variable: str) -> str:
    with open(os.environ[variable]) as file:
        return file.read()
