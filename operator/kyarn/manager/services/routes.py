"""The calls of the JSON API, and its OpenAPI description: `python -m kyarn.manager.services.routes FILE`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.json_schema import models_json_schema

from kyarn.api import amrm, constants
from kyarn.api.base import ApiModel
from kyarn.api.constants import Json
from kyarn.api.queue import QueueStatus
from kyarn.api.schema_names import PublicSchemaGenerator
from kyarn.manager.services.application_master_service import ApplicationMasterService
from kyarn.manager.services.client_rm_service import ClientRMService


class Route(NamedTuple):
    path: str
    summary: str
    request: type[ApiModel]
    response: type[ApiModel]
    service: type[ApplicationMasterService] | type[ClientRMService]
    method: Callable[..., Any]


def _create_master_route(
    path: str, summary: str, request: type[ApiModel], response: type[ApiModel], method: Callable[..., Any]
) -> Route:
    return Route(f"/v1/{path}", summary, request, response, ApplicationMasterService, method)


def _create_user_route(
    path: str,
    summary: str,
    response: type[ApiModel],
    method: Callable[..., Any],
    request: type[ApiModel] = amrm.ApplicationRef,
) -> Route:
    return Route(f"/v1/{path}", summary, request, response, ClientRMService, method)


ROUTES = [
    _create_master_route(
        "register",
        "Register the master",
        amrm.RegisterRequest,
        amrm.RegisterResponse,
        ApplicationMasterService.register,
    ),
    _create_master_route(
        "allocate",
        "Request containers, and receive grants and completions",
        amrm.AllocateRequest,
        amrm.AllocateResponse,
        ApplicationMasterService.allocate,
    ),
    _create_master_route(
        "wake",
        "End the wait of an allocate call",
        amrm.WakeRequest,
        amrm.Empty,
        ApplicationMasterService.interrupt_allocate,
    ),
    _create_master_route(
        "finish", "End the application", amrm.FinishRequest, amrm.Empty, ApplicationMasterService.finish
    ),
    _create_master_route(
        "containers/start",
        "Start commands",
        amrm.StartRequest,
        amrm.ContainersResponse,
        ApplicationMasterService.start_containers,
    ),
    _create_master_route(
        "containers/stop",
        "Stop containers: SIGTERM, then SIGKILL",
        amrm.ContainersRequest,
        amrm.ContainersResponse,
        ApplicationMasterService.stop_containers,
    ),
    _create_master_route(
        "containers/signal",
        "Send a signal",
        amrm.SignalRequest,
        amrm.ContainersResponse,
        ApplicationMasterService.signal_containers,
    ),
    _create_master_route(
        "containers/status",
        "Read containers' states and usage",
        amrm.ContainersRequest,
        amrm.StatusResponse,
        ApplicationMasterService.get_container_statuses,
    ),
    _create_master_route(
        "store-access",
        "Get a token for the store, valid for 7 days",
        amrm.Empty,
        amrm.StoreAccess,
        ApplicationMasterService.get_store_access,
    ),
    _create_user_route(
        "attempt-token",
        "With a WriteToken: get an Unmanaged master's token",
        amrm.AttemptToken,
        ClientRMService.issue_attempt_token,
    ),
    _create_user_route(
        "application-containers",
        "With a ReadToken: list containers",
        amrm.LiveContainers,
        ClientRMService.list_containers,
    ),
    _create_user_route(
        "cluster",
        "With a ReadToken: nodes, limits and runtimes",
        amrm.ClusterMessage,
        ClientRMService.describe_cluster,
        amrm.Empty,
    ),
    _create_user_route(
        "default-queue",
        "With a ReadToken: the default queue's status",
        QueueStatus,
        ClientRMService.get_default_queue_status,
        amrm.Empty,
    ),
    _create_user_route(
        "new-application",
        "With a WriteToken: get an application id",
        amrm.NewApplication,
        ClientRMService.create_application_id,
        amrm.Empty,
    ),
    _create_user_route(
        "offer-launch",
        "With a WriteToken: offer a launch context to a pool",
        amrm.Empty,
        ClientRMService.offer_launch,
        amrm.LaunchOffer,
    ),
    _create_user_route(
        "fail-attempt", "With a WriteToken: fail an attempt", amrm.Empty, ClientRMService.fail_attempt, amrm.AttemptRef
    ),
    _create_user_route(
        "signal", "With a WriteToken: signal containers", amrm.Empty, ClientRMService.signal_containers, amrm.UserSignal
    ),
]


def build_openapi() -> Json:
    models: list[type[ApiModel]] = [
        amrm.Error,
        *(model for route in ROUTES for model in (route.request, route.response)),
    ]
    references, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=PublicSchemaGenerator,
    )

    def build_content(model: type[ApiModel]) -> Json:
        return {"content": {"application/json": {"schema": references[model, "validation"]}}}

    def build_operation(route: Route) -> Json:
        return {
            "summary": route.summary,
            "requestBody": {"required": True, **build_content(route.request)},
            "responses": {
                "200": {"description": "Success.", **build_content(route.response)},
                "default": {"description": "Rejected; nothing has changed.", **build_content(amrm.Error)},
            },
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "kyarn's ApplicationMaster API", "version": "1"},
        "security": [{"token": []}],
        "paths": {route.path: {"post": build_operation(route)} for route in ROUTES},
        "components": {
            "securitySchemes": {"token": {"type": "apiKey", "in": "header", "name": constants.TOKEN_HEADER}},
            "schemas": schemas["$defs"],
        },
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(build_openapi(), indent=1) + "\n")
