"""Renders the slot template of a pool, a master, a profile or a task from its layers of spec fields."""

import dataclasses
import json
from collections.abc import Mapping

import cachetools

from kyarn.api import constants
from kyarn.api.application import ApplicationSpec, Master, Task
from kyarn.api.constants import Json
from kyarn.api.launch import CommandFields, FileSpec, PodFields, SizedFields
from kyarn.api.outputs import list_output_prefixes
from kyarn.api.quantities import is_container_resource, parse_quantity
from kyarn.api.slot_pool import SlotPoolSpec
from kyarn.manager.errors import InvalidResourceRequestException
from kyarn.manager.pods import pod_builder
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.context import RMContext

MAX_CACHED_TEMPLATES = 256


def get_master_spec(spec: ApplicationSpec) -> Master:
    if spec.master:
        return spec.master
    launch_fields = {*CommandFields.model_fields, *SizedFields.model_fields}
    tasks = [
        task.model_dump(mode="json", exclude_none=True, exclude=launch_fields)
        | {"outputPrefixes": list_output_prefixes(task.model_dump(mode="json", exclude_none=True, include={"files"}))}
        for task in spec.tasks or ()
    ]
    tasks_file = FileSpec(name="tasks.json", content=json.dumps({"tasks": tasks}))
    return Master(mode="Protocol", command=["python", "-I", "-m", "kyarn.tasks"], files=[tasks_file])


def check_size(context: RMContext, resources: Mapping[str, str]) -> None:
    for name, amount in resources.items():
        if not is_container_resource(name):
            raise InvalidResourceRequestException(
                f"{name!r} is not a resource: use cpu, memory, ephemeral-storage, or a name such as nvidia.com/gpu"
            )
        try:
            quantity = parse_quantity(amount)
        except ValueError as error:
            raise InvalidResourceRequestException(f"{name}: {error}") from None
        if name == "memory" and 0 < quantity < 1 << 20:
            raise InvalidResourceRequestException(f"memory {amount} is less than a MiB: write its unit, as in 512Mi")
        maximum = context.settings.maximum_allocation.get(name)
        if maximum is not None and quantity > parse_quantity(maximum):
            raise InvalidResourceRequestException(
                f"{name} {amount} can never fit: a container may have at most {maximum}"
            )


def render_template(
    context: RMContext, namespace: str, layers: list[PodFields], resources: Mapping[str, str]
) -> SlotTemplate:
    """Applies no size limit: settings.maximumAllocation may have been lowered since the spec was admitted."""
    command = pod_builder.build_command(layers[-1]) if isinstance(layers[-1], CommandFields) else {}
    try:
        template = pod_builder.build_slot_template(layers, resources, command, context.settings, context.keys.ca)
        spec = context.policies.get_policy(namespace).apply(template.pod["spec"], context.settings)
        template = dataclasses.replace(template, pod=template.pod | {"spec": spec})
        _ = template.size  # parses the quantities
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InvalidResourceRequestException(f"no pod can be made from resources and podTemplate: {error}") from None
    return template


def check_pod(context: RMContext, namespace: str, template: SlotTemplate) -> None:
    """Checks the constraints that apply only to the merged layers."""
    check_size(context, template.resources)
    spec = template.pod["spec"]
    volumes = {volume["name"] for volume in spec["volumes"]}
    for container in (*spec["containers"][1:], *spec.get("initContainers", ())):
        name = container["name"]
        if not container.get("image"):
            raise InvalidResourceRequestException(
                f"podTemplate: container {name!r} has no image. The container that runs the command is named main"
            )
        for mount in container.get("volumeMounts", ()):
            if mount["name"] not in volumes:
                raise InvalidResourceRequestException(
                    f"podTemplate: volumeMounts of container {name!r} names {mount['name']!r}, which is not in volumes"
                )
    if excess := context.policies.get_policy(namespace).find_excess(spec):
        raise InvalidResourceRequestException(excess)


def _find_stateful_field(pod_spec: Json) -> str | None:
    """Describes a part of the pod in which an application could leave state that the sidecar does not remove."""
    for volume in pod_spec["volumes"]:
        if volume.keys() & {"emptyDir", "ephemeral"} and volume["name"] not in pod_builder.SCRATCH_VOLUMES:
            return f"volume {volume['name']!r}"
    _, main, *other_containers = pod_spec["containers"]
    other_containers += [container for container in pod_spec.get("initContainers", ()) if "restartPolicy" in container]
    if other_containers:
        return f"container {other_containers[0]['name']!r}"
    return "the postStart hook" if "postStart" in main.get("lifecycle", {}) else None


def render_pool_template(context: RMContext, namespace: str, spec: SlotPoolSpec) -> SlotTemplate:
    check_size(context, spec.resources or {})
    template = render_template(context, namespace, [spec], spec.resources or {})
    check_pod(context, namespace, template)
    if "activeDeadlineSeconds" in template.pod["spec"]:
        raise InvalidResourceRequestException(
            "remove podTemplate.spec.activeDeadlineSeconds: it would count the time that a pod waits in the pool"
        )
    if spec.reuse_policy == "Recycle" and (field := _find_stateful_field(template.pod["spec"])):
        raise InvalidResourceRequestException(
            f"reusePolicy Recycle cannot clean {field} between two applications: remove it from podTemplate"
        )
    return template


def render_master_template(context: RMContext, app: RMApp) -> SlotTemplate:
    if app.spec.master:
        return render_template(context, app.namespace, [app.spec, app.master], app.master.resources or {})
    # The built-in master shares the pod's template, except for its fields of the tasks' container main.
    pod_template = pod_builder.merge_patch(
        app.spec.pod_template or {}, {"spec": {"containers": [{"name": constants.MAIN_CONTAINER}]}}
    )
    (main,) = (
        container for container in pod_template["spec"]["containers"] if container["name"] == constants.MAIN_CONTAINER
    )
    master_container = {
        "name": constants.MAIN_CONTAINER,
        "image": context.settings.image,
        "imagePullPolicy": context.settings.image_pull_policy,
    }
    master_container |= {field: main[field] for field in ["securityContext"] if field in main}
    other_containers = [container for container in pod_template["spec"]["containers"] if container is not main]
    pod_template["spec"] = pod_template["spec"] | {"containers": [master_container, *other_containers]}
    return render_template(
        context, app.namespace, [PodFields.model_construct(pod_template=pod_template), app.master], {}
    )


def take_pooled_master_template(context: RMContext, app: RMApp) -> tuple[SlotTemplate, str] | None:
    """Consumes a Hadoop master's launch offer. If a pool has its pod without the Secret, returns both."""
    pools = [pool for pool in context.pools.values() if pool.namespace == app.namespace]
    for pool in pools:
        while offer := context.hadoop_launch_offers.pop(pool.uid, app.status.application_id):
            master = app.master.model_copy(update={"launch_context": None})
            template = render_template(context, app.namespace, [app.spec, master], master.resources or {})
            if any(candidate.has_shape(template.shape) for candidate in pools):
                return template, offer.launch
    return None


def _get_profiles(app: RMApp) -> dict[str, SizedFields]:
    tasks: list[Task] = app.spec.tasks or []
    profiles: dict[str, SizedFields] = {profile.name: profile for profile in app.spec.profiles or ()}
    return profiles | {constants.TASK_PROFILE_PREFIX + task.name: task for task in tasks}


def get_ask_template(
    context: RMContext, app: RMApp, profile: str | None, resources: Mapping[str, str] | None
) -> SlotTemplate:
    key = (profile, frozenset((resources or {}).items()))
    if app.template_cache is None:
        app.template_cache = cachetools.FIFOCache(MAX_CACHED_TEMPLATES)
    if key not in app.template_cache:
        layers: list[PodFields] = [app.spec]
        sizes = dict(resources or {})
        if profile is not None:
            profiles = _get_profiles(app)
            if profile not in profiles:
                profile_names = ", ".join(profiles) or "none"
                raise InvalidResourceRequestException(
                    f"there is no profile {profile!r}; spec.profiles has {profile_names}"
                )
            layers.append(profiles[profile])
            sizes = (profiles[profile].resources or {}) | sizes
        check_size(context, resources or {})
        app.template_cache[key] = render_template(context, app.namespace, layers, sizes)
    return app.template_cache[key]


def get_task_template(context: RMContext, app: RMApp, task_name: str) -> SlotTemplate:
    return get_ask_template(context, app, constants.TASK_PROFILE_PREFIX + task_name, None)


def build_prestart_asks(context: RMContext, app: RMApp) -> list[PendingAsk]:
    return [
        PendingAsk(
            count=min(task.count_instances(), task.parallelism or constants.DEFAULT_PARALLELISM),
            template=get_task_template(context, app, task.name),
        )
        for task in app.spec.tasks or ()
        if not (task.depends_on or task.gang or task.indexes)
    ]


def check_templates(context: RMContext, app: RMApp) -> None:
    """Rejects at submission a template that could otherwise fail hours into a run."""
    for profile, fields in ((None, app.master), *_get_profiles(app).items()):
        check_size(context, fields.resources or {})
        if app.spec.pod_template or fields.pod_template or context.policies.get_policy(app.namespace).maximum:
            template = (
                get_ask_template(context, app, profile, None) if profile else render_master_template(context, app)
            )
            check_pod(context, app.namespace, template)
