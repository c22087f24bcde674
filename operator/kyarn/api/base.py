"""The base of every model: camelCase JSON keys, docstrings as descriptions, and CEL rules for the API server."""

from decimal import Decimal
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic.config import JsonDict
from pydantic_core import ErrorDetails

from kyarn.api.constants import Json
from kyarn.api.quantities import QUANTITY_PATTERN, parse_quantity
from kyarn.api.schema_names import get_schema_name


class ApiModel(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        extra="forbid",
        defer_build=True,
        model_title_generator=lambda model: get_schema_name(model.__name__),
    )

    def to_json_dict(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


_EXPECTED_TYPES = {
    "dict_type": "a map",
    "model_type": "a map",
    "list_type": "a list",
    "string_type": "a string",
    "int_type": "an integer",
    "bool_type": "true or false",
}
_TYPE_NAMES = {dict: "a map", list: "a list", str: "a string", bool: "a boolean", int: "a number", float: "a number"}


def _describe_error(error: ErrorDetails) -> str:
    """Describe the error in YAML's terms. pydantic's messages name Python types and kyarn's classes."""
    if expected := _EXPECTED_TYPES.get(error["type"]):
        hint = "; put it in quotes" if expected == "a string" and isinstance(error["input"], int | float) else ""
        return f"must be {expected}, not {_TYPE_NAMES.get(type(error['input']), 'null')}{hint}"
    if error["type"] == "extra_forbidden":
        return "unknown field"
    return error["msg"].removeprefix("Value error, ")


def format_validation_error(error: ValidationError, *root: str) -> str:
    """Describe the first five errors by field path. Omit the values, which may be secrets."""
    messages = [
        f"{'.'.join(map(str, (*root, *detail['loc']))) or 'request'}: {_describe_error(detail)}"
        for detail in error.errors()[:5]
    ]
    return "; ".join(messages)


def build_cel_rules(*pairs: tuple[str, str]) -> JsonDict:
    """Return the schema extension for (CEL rule, message) pairs, which the API server checks on every write."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}


def require_exactly_one(*fields: str) -> str:
    """Return a CEL expression that is true if exactly one of `fields` is set."""
    return " + ".join(f"(has(self.{field}) ? 1 : 0)" for field in fields) + " == 1"


KEYED_BY_NAME: JsonDict = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}


def _convert_scalar_to_string(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    return str(value) if isinstance(value, int) else value


def _validate_quantity(text: str) -> str:
    parse_quantity(text)
    return text


# YAML parses `0.5`, `1` and `true` as non-strings. With no type in the schema, the API server accepts them all.
_ANY_TYPE: JsonDict = {"x-kubernetes-preserve-unknown-fields": True}
Scalar = Annotated[str, BeforeValidator(_convert_scalar_to_string), WithJsonSchema(_ANY_TYPE)]
Quantity = Annotated[
    str,
    BeforeValidator(_convert_scalar_to_string),
    AfterValidator(_validate_quantity),
    WithJsonSchema({**_ANY_TYPE, "pattern": QUANTITY_PATTERN, "minimum": 0}),
]
UntypedObject = Annotated[Json, WithJsonSchema({"type": "object", **_ANY_TYPE})]
DnsLabel = Annotated[str, StringConstraints(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
ObjectName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
Timestamp = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Seconds = Annotated[int, Field(ge=1, le=2**31 - 1)]
