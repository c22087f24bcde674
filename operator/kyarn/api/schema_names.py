"""The public names of the OpenAPI schemas whose Python classes are named differently."""

from pydantic.json_schema import GenerateJsonSchema

_SCHEMA_NAMES = {
    "AskMessage": "Ask",
    "ClusterMessage": "Cluster",
    "ContainerMessage": "Container",
    "ContainerStatusMessage": "ContainerStatus",
    "FileSpec": "File",
    "LaunchMessage": "Launch",
    "NodeMessage": "Node",
    "RetrySpec": "Retry",
    "StoredTaskCounts": "TaskCounts",
}


def get_schema_name(class_name: str) -> str:
    return _SCHEMA_NAMES.get(class_name, class_name)


class PublicSchemaGenerator(GenerateJsonSchema):
    """Uses the public names in `$defs` and in references."""

    def normalize_name(self, name: str) -> str:
        return get_schema_name(super().normalize_name(name))
