"""Hadoop's ApplicationMasterProtocol, implemented with the ApplicationMasterService."""

import functools
from collections.abc import Iterable

from kyarn.api import amrm
from kyarn.api.ids import ContainerId
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError
from kyarn.manager.services.hadoop.adapter import EncodedGrant, ProtocolAdapter
from kyarn.manager.state.hadoop import HadoopRequests

ANY_HOST = "*"
ALLOCATE_WAIT_SECONDS = 2.0
"""How long `allocate` waits for slots that are starting. It is short since the master can send no ask meanwhile."""
MAX_HOSTS = 1000
"""The limit on the hosts of one ask, and on the blacklist additions of one call."""


def _normalize_tracking_url(url: str) -> str | None:
    return url.strip()[:2048] if url.strip() not in {"", "N/A"} else None


class MasterProtocol(ProtocolAdapter):
    """Each public method is named after a method in application_master.proto: do not rename it."""

    def _encode_previous_attempt_grants(self, containers: Iterable[amrm.ContainerMessage]) -> list[EncodedGrant]:
        """Omits the current attempt's containers, which a master that registers again already has."""
        return [
            self.encode_grant(container)
            for container in containers
            if ContainerId.parse(container.id).attempt.number < self.attempt.number
        ]

    async def register_application_master(
        self, request: pb.RegisterApplicationMasterRequest
    ) -> pb.RegisterApplicationMasterResponse:
        await self.service.wait_for_sidecars()
        # A JVM sends its pod's host name, as NAME or NAME/ADDRESS, and that name resolves only inside the pod.
        pod_name, pod_address = self.attempt.status.pod_name, self.attempt.status.host
        is_pod_name = request.host.partition("/")[0] == pod_name
        tracking_url = _normalize_tracking_url(request.tracking_url)
        if tracking_url and pod_name and pod_address:
            tracking_url = tracking_url.replace(f"{pod_name}:", f"{pod_address}:")
        held_ids = list(self.hadoop_state.held_containers)[: amrm.MAX_CONTAINERS]
        reply = self.service.register_immediately(
            amrm.RegisterRequest(
                host=None if is_pod_name else request.host,
                rpc_port=request.rpc_port,
                tracking_url=tracking_url,
                containers=held_ids,
                started=[container_id for container_id in held_ids if self.hadoop_state.held_containers[container_id]],
            )
        )
        previous_grants = self._encode_previous_attempt_grants(reply.containers)
        cpu_per_vcore, nodes = self.hadoop_spec.cpu_per_vcore, self.context.capacity.nodes.values()
        return pb.RegisterApplicationMasterResponse(
            maximumCapability=converters.encode_maximum_allocation(reply.maximum_allocation, cpu_per_vcore),
            queue=reply.queue,
            containers_from_previous_attempts=[grant.container for grant in previous_grants],
            nm_tokens_from_previous_attempts=[grant.nm_token for grant in previous_grants],
            scheduler_resource_types=[pb.MEMORY, pb.CPU],
            resource_types=converters.encode_resource_types(node.allocatable for node in nodes),
        )

    @functools.cached_property
    def _nodes_by_pod_address(self) -> dict[str, str | None]:
        return {slot.host: slot.node for slot in self.app.slots.values() if slot.host}

    def _resolve_node(self, host: str) -> str | None:
        """Returns the Kubernetes node for a node name or a pod address. A Hadoop master sees each pod as a node."""
        return host if host in self.context.capacity.nodes else self._nodes_by_pod_address.get(host)

    def _decode_asks(self, rows: Iterable[pb.ResourceRequest], requests: HadoopRequests) -> list[amrm.AskMessage]:
        """One ask arrives as rows for its hosts, its racks and ANY_HOST. Only the ANY_HOST row has its count."""
        hosts_by_ask = requests.hosts_by_ask
        any_host_rows: dict[tuple[int, int], pb.ResourceRequest] = {}
        for row in rows:
            key = row.priority.priority, row.allocation_request_id
            if row.resource_name == ANY_HOST:
                converters.reject_node_labels(row.node_label_expression)
                # The row that cancels one container size may follow the row that requests another.
                if row.num_containers or key not in any_host_rows:
                    any_host_rows[key] = row
            elif not row.num_containers:
                hosts_by_ask.get(key, set()).discard(row.resource_name)
            elif not row.resource_name.startswith("/") and len(hosts_by_ask) <= amrm.MAX_ASKS:
                hosts = hosts_by_ask.setdefault(key, set())
                if len(hosts) < MAX_HOSTS:
                    hosts.add(row.resource_name)
        asks = []
        for key, row in any_host_rows.items():
            hosts = hosts_by_ask.get(key, set()) if row.num_containers else hosts_by_ask.pop(key, set())
            nodes_by_host = {host: self._resolve_node(host) for host in hosts}
            # A host that is not a node, such as a DataNode, is dropped if locality is relaxed. Otherwise it is kept,
            # and the ask stays pending, as in YARN.
            node_names = {node or host for host, node in nodes_by_host.items() if node or not row.relax_locality}
            asks.append(
                amrm.AskMessage(
                    priority=row.priority.priority,
                    request_id=row.allocation_request_id,
                    count=row.num_containers,
                    resources=converters.decode_resource(row.capability, self.hadoop_spec.cpu_per_vcore),
                    nodes=sorted(node_names),
                    zones=[],
                    relax_locality=row.relax_locality,
                )
            )
        return asks

    def _decode_blacklist(self, change: pb.ResourceBlacklistRequest, requests: HadoopRequests) -> amrm.Blacklist | None:
        if not (change.blacklist_additions or change.blacklist_removals):
            return None
        if ANY_HOST in change.blacklist_additions:
            raise RemoteError("InvalidResourceBlacklistRequestException", "Cannot add * to the blacklist!")
        for host in change.blacklist_additions[:MAX_HOSTS]:
            if node := self._resolve_node(host):
                requests.blacklisted_hosts[host] = node
        for host in change.blacklist_removals:
            requests.blacklisted_hosts.pop(host, None)
        nodes = set(requests.blacklisted_hosts.values())
        current_nodes = self.attempt.session.blacklist if self.attempt.session else frozenset()
        return amrm.Blacklist(add=sorted(nodes - current_nodes), remove=sorted(current_nodes - nodes))

    async def allocate(self, request: pb.AllocateRequest) -> pb.AllocateResponse:
        if request.scheduling_requests or request.update_requests:
            message = "placement constraints and container resizing are not supported"
            raise RemoteError("InvalidResourceRequestException", message)
        requests = self.hadoop_state.get_requests(self.attempt)
        decoded_request = amrm.AllocateRequest(
            response_id=request.response_id,
            asks=self._decode_asks(request.ask, requests),
            release=[str(converters.decode_container_id(container_id)) for container_id in request.release],
            blacklist=self._decode_blacklist(request.blacklist_request, requests),
            progress=request.progress,
            tracking_url=_normalize_tracking_url(request.tracking_url),
            wait_seconds=ALLOCATE_WAIT_SECONDS,
        )
        reply = await self.service.allocate(decoded_request, polling=True)
        grants = [self.encode_grant(container) for container in reply.allocated]
        previous_grants = self._encode_previous_attempt_grants(reply.recovered)
        response = pb.AllocateResponse(
            response_id=reply.response_id,
            allocated_containers=[grant.container for grant in grants],
            containers_from_previous_attempts=[grant.container for grant in previous_grants],
            nm_tokens=[grant.nm_token for grant in (*previous_grants, *grants)],
            completed_container_statuses=[self.encode_status(status) for status in reply.completed],
            limit=converters.encode_resource(reply.headroom, self.hadoop_spec.cpu_per_vcore),
            num_cluster_nodes=len(self.context.capacity.nodes),
            application_priority=pb.Priority(priority=self.app.spec.priority),
        )
        for warning in reply.preemption:
            response.preempt.strictContract.container.add(id=converters.encode_container_id(warning.id))
        return response

    async def finish_application_master(
        self, request: pb.FinishApplicationMasterRequest
    ) -> pb.FinishApplicationMasterResponse:
        final_status = pb.FinalApplicationStatus.Name(request.final_application_status).removeprefix("APP_")
        # Not validated, because Hadoop allows the final status UNDEFINED and the JSON API does not. str() is needed
        # since protobuf returns bytes for a string field that is not valid UTF-8.
        finish_request = amrm.FinishRequest.model_construct(
            final_status="UNDEFINED" if final_status == "ENDED" else final_status,
            diagnostics=str(request.diagnostics),
            tracking_url=_normalize_tracking_url(str(request.tracking_url)),
        )
        await self.service.finish(finish_request)
        return pb.FinishApplicationMasterResponse(isUnregistered=True)
