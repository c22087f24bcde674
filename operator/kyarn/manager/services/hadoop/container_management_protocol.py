"""Hadoop's ContainerManagementProtocol, for the one slot whose sidecar proxied the call."""

import hmac
from collections.abc import Callable, Iterable

from kyarn.api import amrm
from kyarn.api.constants import Json
from kyarn.hadoop import converters, launch_context, shuffle, tokens
from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError, get_java_class_name
from kyarn.manager.services.application_master_service import ApplicationMasterService
from kyarn.manager.services.hadoop.adapter import ProtocolAdapter

REGISTRATION_TIMEOUT_SECONDS = 50
"""How long a call waits for the master to register again after an operator restart. NMClient's timeout is 60 s."""


def _raise_first_failure(reply: amrm.ContainersResponse) -> None:
    for failure in reply.failed:
        raise RemoteError(failure.exception, failure.message)


class NodeProtocol(ProtocolAdapter):
    """Each public method is named after a method in container_management.proto: do not rename it."""

    def __init__(self, service: ApplicationMasterService, slot_uid: str) -> None:
        super().__init__(service)
        self._slot_uid = slot_uid

    async def _wait_for_registration(self) -> None:
        attempt = self.attempt

        def is_ready() -> bool:
            has_conf = self.hadoop_state.conf is not None or self.app.master.mode == "Unmanaged"
            return attempt.ended or self.app.removed or (attempt.session is not None and has_conf)

        await self.app.wait_until(is_ready, REGISTRATION_TIMEOUT_SECONDS)
        if not is_ready():
            raise RemoteError("NMNotYetReadyException", "the operator has restarted, and waits for the master")

    def _is_live_in_slot(self, container_id: str) -> bool:
        """Returns False if the container has ended. Raises RemoteError if it is in another slot."""
        container = self.app.containers.get(container_id)
        if container and (container.slot is None or container.slot.uid != self._slot_uid):
            raise RemoteError("YarnException", f"Container {container_id} is not handled by this NodeManager")
        return container is not None

    async def _apply_to_containers(
        self, encoded_ids: Iterable[pb.ContainerId], action: Callable[[int, str], None]
    ) -> tuple[list[pb.ContainerId], list[pb.ContainerExceptionMap]]:
        """Calls `action(index, container_id)` for each id. Returns the ids that succeeded, and the failures."""
        await self._wait_for_registration()
        succeeded, failed = [], []
        for index, encoded_id in enumerate(encoded_ids):
            try:
                container_id = converters.decode_container_id(encoded_id)
                if container_id.attempt.application != self.app.id:
                    raise RemoteError("YarnException", f"{container_id} belongs to another application")
                action(index, str(container_id))
                succeeded.append(encoded_id)
            except RemoteError as error:
                class_name = get_java_class_name(error.exception)
                exception = pb.SerializedException(class_name=class_name, message=str(error), trace="")
                failed.append(pb.ContainerExceptionMap(container_id=encoded_id, exception=exception))
        return succeeded, failed

    def _verify_container_token(self, token: pb.Token) -> pb.ContainerId:
        """Returns the id of the container that `token` was issued for."""
        keys, scope = self.context.keys.get_accepted_keys("hadoop"), self.app.uid + self._slot_uid
        expected_passwords = tokens.compute_passwords(keys, tokens.CONTAINER_KIND, scope, token.identifier)
        if not any(hmac.compare_digest(token.password, password) for password in expected_passwords):
            raise RemoteError("InvalidToken", "the container token was not issued for this application and this node")
        return pb.ContainerTokenIdentifier.FromString(token.identifier).containerId

    def _build_launch_fields(self, context: pb.ContainerLaunchContext) -> Json:
        fields: Json = {"hadoop": launch_context.decode_launch_context(context, self.hadoop_state.conf)}
        if shuffle_token := launch_context.get_shuffle_token(context):
            if not self.context.settings.cache:
                raise RemoteError("InvalidAuxServiceException", f"{shuffle.SERVICE} needs cache.enabled")
            fields["shuffle"] = shuffle_token
        return fields

    async def start_containers(self, request: pb.StartContainersRequest) -> pb.StartContainersResponse:
        start_requests = request.start_container_request

        def start_container(index: int, container_id: str) -> None:
            try:
                fields = self._build_launch_fields(start_requests[index].container_launch_context)
            except RemoteError as error:
                self.service.record_launch_rejection(container_id, str(error))
                raise
            _raise_first_failure(self.service.launch_containers([container_id], lambda _, __: fields))
            if (container := self.app.containers.get(container_id)) and container.slot:
                self.hadoop_state.on_start_call(container.slot.uid, container_id)

        encoded_ids = [self._verify_container_token(start_request.container_token) for start_request in start_requests]
        succeeded, failed = await self._apply_to_containers(encoded_ids, start_container)
        response = pb.StartContainersResponse(succeeded_requests=succeeded, failed_requests=failed)
        if self.context.settings.cache:
            response.services_meta_data.add(key=shuffle.SERVICE, value=shuffle.PORT.to_bytes(4))
        return response

    async def stop_containers(self, request: pb.StopContainersRequest) -> pb.StopContainersResponse:
        def stop_container(_: int, container_id: str) -> None:
            if self._is_live_in_slot(container_id) and not self.attempt.ended:
                _raise_first_failure(self.service.stop_containers(amrm.ContainersRequest(ids=[container_id])))
            self.hadoop_state.on_stop(self._slot_uid, container_id)

        succeeded, failed = await self._apply_to_containers(request.container_id, stop_container)
        return pb.StopContainersResponse(succeeded_requests=succeeded, failed_requests=failed)

    async def get_container_statuses(self, request: pb.GetContainerStatusesRequest) -> pb.GetContainerStatusesResponse:
        statuses: list[amrm.ContainerStatusMessage] = []

        def collect_status(_: int, container_id: str) -> None:
            if not self._is_live_in_slot(container_id) and container_id not in self.app.completed:
                raise RemoteError("YarnException", f"Container {container_id} was recently stopped on node manager.")
            reply = self.service.get_container_statuses(amrm.ContainersRequest(ids=[container_id]))
            _raise_first_failure(reply)
            statuses.extend(reply.statuses)

        _, failed = await self._apply_to_containers(request.container_id, collect_status)
        encoded_statuses = [self.encode_status(status) for status in statuses]
        return pb.GetContainerStatusesResponse(status=encoded_statuses, failed_requests=failed)

    async def signal_to_container(self, request: pb.SignalContainerRequest) -> pb.SignalContainerResponse:
        await self._wait_for_registration()
        container_id = str(converters.decode_container_id(request.container_id))
        if self._is_live_in_slot(container_id):
            signal_request = amrm.SignalRequest(ids=[container_id], signal=converters.SIGNAL_NAMES[request.command])
            _raise_first_failure(self.service.signal_containers(signal_request))
        return pb.SignalContainerResponse()
