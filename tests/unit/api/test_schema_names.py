from pydantic.json_schema import models_json_schema

from kyarn.api.base import ApiModel
from kyarn.api.schema_names import PublicSchemaGenerator


class AskMessage(ApiModel):
    count: int


class Envelope(ApiModel):
    ask: AskMessage


def test_definitions_references_and_titles_use_the_public_name():
    _, schema = models_json_schema([(Envelope, "validation")], schema_generator=PublicSchemaGenerator)
    definitions = schema["$defs"]
    assert {name: definition["title"] for name, definition in definitions.items()} == {
        "Ask": "Ask",
        "Envelope": "Envelope",
    }
    assert definitions["Envelope"]["properties"]["ask"] == {"$ref": "#/$defs/Ask"}
