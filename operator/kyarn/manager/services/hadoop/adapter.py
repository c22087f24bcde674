"""The base class of both protocols. It encodes one attempt's containers as Hadoop's messages."""

from typing import NamedTuple

from kyarn.api import amrm
from kyarn.hadoop import converters, tokens
from kyarn.hadoop import messages as pb
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager.services.application_master_service import ApplicationMasterService


class EncodedGrant(NamedTuple):
    container: pb.Container
    nm_token: pb.NMToken


class ProtocolAdapter:
    """An instance serves one call."""

    def __init__(self, service: ApplicationMasterService) -> None:
        assert service.app.spec.hadoop
        assert service.app.hadoop
        self.service = service
        self.context, self.app, self.attempt = service.context, service.app, service.attempt
        self.hadoop_spec = service.app.spec.hadoop
        self.hadoop_state = service.app.hadoop

    def _get_slot_uid(self, container: amrm.ContainerMessage) -> str:
        record = self.app.get_container(container.id)
        return record.slot.uid if record and record.slot else ""

    def encode_grant(self, container: amrm.ContainerMessage) -> EncodedGrant:
        """Every grant has a new NMToken, because clients cache tokens by address and pod addresses are reused."""
        settings, user = self.context.settings, self.hadoop_spec.user
        key, scope = self.context.keys.get_signing_key("hadoop"), self.app.uid + self._get_slot_uid(container)
        # A container whose pod never started has no address. Its calls go to the operator, which rejects them.
        host, port = (
            (container.host, container.port) if container.host else (settings.operator_host, settings.hadoop_port)
        )
        node_id, address = pb.NodeId(host=host, port=port), f"{host}:{port}"
        container_id, priority = converters.encode_container_id(container.id), pb.Priority(priority=container.priority)
        resource = converters.encode_resource(container.resources, self.hadoop_spec.cpu_per_vcore)
        container_identifier = pb.ContainerTokenIdentifier(
            containerId=container_id, nmHostAddr=address, appSubmitter=user, resource=resource, priority=priority
        )
        attempt_id = converters.encode_attempt_id(self.app.get_attempt_id(self.attempt.number))
        node_identifier = pb.NMTokenIdentifier(appAttemptId=attempt_id, nodeId=node_id, appSubmitter=user)
        container_token = tokens.issue_token(key, tokens.CONTAINER_KIND, scope, container_identifier, address)
        node_token = tokens.issue_token(key, tokens.NODE_KIND, scope, node_identifier, address)
        message = pb.Container(
            id=container_id,
            nodeId=node_id,
            # Reducers take the shuffle service's host from this field.
            node_http_address=f"{self.context.shuffle_hosts.get(container.node, host)}:{port}",
            resource=resource,
            priority=priority,
            allocation_request_id=container.request_id,
            container_token=converters.encode_token(container_token),
        )
        return EncodedGrant(message, pb.NMToken(nodeId=node_id, token=converters.encode_token(node_token)))

    def encode_status(self, status: amrm.ContainerStatusMessage) -> pb.ContainerStatus:
        record = self.app.get_container(status.id)
        host = record.slot.host if record and record.slot else ""
        if status.state == "COMPLETE":
            sub_state = pb.CSS_DONE
        else:
            sub_state = pb.CSS_RUNNING if record and record.started else pb.CSS_SCHEDULED
        return pb.ContainerStatus(
            container_id=converters.encode_container_id(status.id),
            state=pb.ContainerState.Value(f"C_{status.state}"),
            container_sub_state=sub_state,
            diagnostics=status.diagnostics,
            exit_status=ExitStatus.INVALID if status.exit_status is None else status.exit_status,
            capability=converters.encode_resource(record.resources if record else {}, self.hadoop_spec.cpu_per_vcore),
            container_attributes=[pb.StringStringMap(key="IP", value=host), pb.StringStringMap(key="HOST", value=host)],
        )
