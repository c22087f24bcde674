"""A Hadoop submission has no image. A runtime supplies the image and the other pod settings."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from kyarn.api import constants
from kyarn.api.base import format_validation_error
from kyarn.api.hadoop import Runtime
from kyarn.client.client import Client
from kyarn.client.errors import Invalid, NotFound
from kyarn.client.manifests.manifest_reader import parse_documents
from kyarn.client.manifests.text_fields import FieldContext

CONFIG_MAP, CONFIG_MAP_KEY = "kyarn-runtimes", "runtimes.yaml"
MAX_BYTES = 1 << 20
_RUNTIME_LIST = TypeAdapter(list[Runtime])
_FORMAT_HINT = "write a list, such as: [{types: [SPARK], image: registry.example.com/hadoop:3.5}]"


def parse_runtimes(data: bytes, source: str) -> list[Runtime]:
    """Reads `data` in the YAML dialect of manifests. `source` names the file in error messages."""
    if len(data) > MAX_BYTES:
        raise Invalid(f"{source} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        documents = [document for document in parse_documents(data, source, FieldContext.FIELDS) if document]
    except Invalid as error:
        raise Invalid(str(error), error.hint or _FORMAT_HINT) from None
    if len(documents) > 1:
        raise Invalid(f"{source} has {len(documents)} YAML documents, but may have only one", _FORMAT_HINT)
    try:
        return _RUNTIME_LIST.validate_python(documents[0] if documents else [])
    except ValidationError as error:
        raise Invalid(f"{source}: {format_validation_error(error, 'runtimes')}", _FORMAT_HINT) from None


def _has_image(runtime: Runtime) -> bool:
    containers = (runtime.pod_template or {}).get("spec", {}).get("containers", ())
    return bool(runtime.image) or any(
        container["name"] == constants.MAIN_CONTAINER and container.get("image") for container in containers
    )


class RuntimeSelector:
    """Searches --runtimes, then the namespace's ConfigMap, then the chart's settings, anew for each submission."""

    def __init__(self, client: Client, command_line_runtimes: list[Runtime], image: str | None) -> None:
        self._client = client
        self._command_line_runtimes = command_line_runtimes
        self._image = image

    def _iter_candidates(self, cluster_runtimes: list[Runtime]) -> Iterator[Runtime]:
        yield from self._command_line_runtimes
        cluster, source = self._client.cluster, f"ConfigMap {CONFIG_MAP}"
        with suppress(NotFound):
            data = cluster.get(cluster.build_path("configmaps", self._client.namespace, CONFIG_MAP, api="v1")).get(
                "data", {}
            )
            if CONFIG_MAP_KEY not in data:
                raise Invalid(f"{source} has no key {CONFIG_MAP_KEY}")
            yield from parse_runtimes(data[CONFIG_MAP_KEY].encode(), source)
        yield from cluster_runtimes

    def select_runtime(
        self, application_type: str, queue: str, tags: list[str], cluster_runtimes: list[Runtime]
    ) -> Runtime:
        candidates = self._iter_candidates(cluster_runtimes)
        selected = next(
            (runtime for runtime in candidates if runtime.matches(application_type, queue, tags)), Runtime()
        )
        if self._image:
            selected = selected.model_copy(update={"image": self._image})
        if not _has_image(selected):
            raise Invalid(
                f"no runtime gives an image to an application of type {application_type} in queue {queue}",
                f"use --image or --runtimes, the ConfigMap {CONFIG_MAP}, or the chart's settings.runtimes",
            )
        return selected
