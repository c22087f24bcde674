import json

import pytest

from kyarn.api import crds
from kyarn.client.errors import Invalid
from kyarn.client.manifests.manifest_reader import read_manifests

MANIFEST_TEXT = "apiVersion: v1\nkind: Thing\nmetadata:\n  name: é\nspec:\n  script: |\n    one\n    two 😀\n"
MANIFEST = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "é"}, "spec": {"script": "one\ntwo 😀\n"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        f"---\n# nothing\n---\n{MANIFEST_TEXT}--- # next\n{MANIFEST_TEXT}---\n",
        2 * json.dumps(MANIFEST, indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [MANIFEST, MANIFEST]}),
        f"{json.dumps(MANIFEST, ensure_ascii=False)}\n---\n{MANIFEST_TEXT}",
    ],
)
def test_encodings_line_endings_and_document_forms_give_the_same_objects(text, newline, encoding):
    assert read_manifests(text.replace("\n", newline).encode(encoding), "f") == [MANIFEST, MANIFEST]


def test_anchors_merge_and_keys_become_text():
    text = f"{MANIFEST_TEXT}a: &a {{x: 1, 2: two, on: yes}}\nb: {{<<: *a, x: 3}}"
    assert read_manifests(text.encode(), "f")[0]["b"] == {"x": 3, "2": "two", "on": True}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no objects"),
        (b"a: 1\n\tb: 2", "line 2"),
        (b"name: caf\xe9", "not UTF-8"),
        (b"- 1", "expected an object"),
        (b"apiversion: v1\nkind: A", "no apiVersion; its fields are apiversion"),
        (b"apiVersion: v1\nkind: A\nmetdata: {}", "metdata"),
        (b"a: .inf", "inf in the field a has no form in JSON"),
        (b"apiVersion: v1\nkind: A\nmetadata:\n", "metadata must be a map, but it is empty"),
        (b"```yaml\na: 1\n```", "line 1: a Markdown code fence"),
        (b'{\n  // note\n  "a": 1,\n  "b": 2\n}', "line 2: invalid JSON at '// note'"),
        (b"a: \x00", "unacceptable character"),
        (b"a: &a [*a]", "too deeply"),
        (b"[" * 5000, "too deeply"),
        (b"a: !!python/name:os.getcwd", "constructor"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(data, message):
    with pytest.raises(Invalid, match=message):
        read_manifests(data, "f")


def test_alias_expansion_is_limited():
    levels = [f"a0: &a0 {'x' * 1000}", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12))]
    with pytest.raises(Invalid, match="expands"):
        read_manifests("\n".join(levels).encode(), "f")


HEADER = "apiVersion: kyarn.dev/v1alpha1\nkind: Application\nmetadata: {name: a}\n"
AMBIGUOUS_SCALARS = [
    "3.10",
    "007",
    "008",
    "010",
    "2024_01",
    "12e3",
    "NO",
    "on",
    "0x1F",
    ".inf",
    "123456789012345678901",
]


def read_spec(text):
    return read_manifests(f"{HEADER}spec:\n{text}".encode(), "f")[0]["spec"]


@pytest.mark.parametrize("typed", AMBIGUOUS_SCALARS)
def test_text_fields_are_as_typed(typed):
    template = """
    apiVersion: v1
    kind: List
    items:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: @}, data: {@: @}}
      - apiVersion: kyarn.dev/v1alpha1
        kind: Application
        metadata: {name: a, labels: {@: @}, annotations: {a: @}}
        spec:
          env: [{name: @, value: @}]
          podTemplate:
            metadata: {labels: {a: @}}
            spec: {nodeSelector: {a: @}, tolerations: [{value: @}], containers: [{args: [@], env: [{value: @}]}]}
          tasks:
            - {command: [echo, @], parameters: {grid: {@: [@]}}}
            - {parameters: {list: [{@: @}]}}
    """
    assert read_manifests(template.replace("@", typed).encode(), "f") == read_manifests(
        template.replace("@", f'"{typed}"').encode(), "f"
    )


def test_one_anchor_serves_a_number_and_a_text_field_and_null_is_text_only_as_a_value():
    spec = read_spec(
        " maxAttempts: &n 010\n kill: no\n image: null\n env: [{name: N, value: *n}]\n"
        " tasks: [{command: [null], dependsOn: ~, parameters: {grid: null, list: [{N: null, Y: ~}]}}]"
    )
    task = {"command": ["null"], "dependsOn": None, "parameters": {"grid": None, "list": [{"N": "null", "Y": "~"}]}}
    assert spec == {
        "maxAttempts": 8,
        "kill": False,
        "image": None,
        "env": [{"name": "N", "value": "010"}],
        "tasks": [task],
    }


def test_numbers_in_json_text_fields_are_as_typed():
    text = """{"apiVersion": "kyarn.dev/v1alpha1", "kind": "Application", "metadata": {}, "spec": {"kill": false,
    "tasks": [{"maxRetries": 2, "parameters": {"grid": {"V": [3.10, 1E3, 123456789012345678901, true, null]}}}]}}"""
    task = {"maxRetries": 2, "parameters": {"grid": {"V": ["3.10", "1E3", "123456789012345678901", "true", "null"]}}}
    assert read_manifests(text.encode(), "f")[0]["spec"] == {"kill": False, "tasks": [task]}


def list_leaves(schema, template="@"):
    """Each scalar field's schema, with a YAML flow mapping that has @ as that field's value."""
    for name, child in schema.get("properties", {}).items():
        yield from list_leaves(child, template.replace("@", f"{{{name}: @}}"))
    if "items" in schema:
        yield from list_leaves(schema["items"], template.replace("@", "[@]"))
    elif "additionalProperties" in schema:
        yield from list_leaves(schema["additionalProperties"], template.replace("@", "{a: @}"))
    elif schema.get("type") != "object":
        yield schema, template


@pytest.mark.parametrize("kind", ["Application", "Queue", "SlotPool"])
def test_every_field_of_the_schema_is_read_with_its_type(kind):
    (definition,) = (crd for crd in crds.build_crds() if crd["spec"]["names"]["kind"] == kind)
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    mistyped_fields = []
    for leaf, template in list_leaves(schema):
        is_quantity = "type" not in leaf and "pattern" in leaf
        if "enum" in leaf or is_quantity or template.startswith("{hadoop") or "restartPolicy" in template:
            continue
        expected = '"010"' if leaf.get("type", "string") == "string" else "8"
        if expected.strip('"') not in json.dumps(read_spec(" " + template.replace("@", "010"))):
            mistyped_fields.append(template)
    assert mistyped_fields == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" image:\u00a0a\n queue: b", r"line 5: column 8 has U\+00A0 NO-BREAK SPACE"),
        (" image:\u00a0a", r"line 5: column 8 has U\+00A0"),
        (" image\u202f: a", r"line 5: column 7 has U\+202F"),
        (" image: a\u00a0\r\n", r"line 5: column 10 has U\+00A0"),
        (" image: a\u00a0# note", r"line 5: column 10 has U\+00A0"),
        (' image: "a"\u00a0', r"line 5: column 12 has U\+00A0"),
        (" image: a\n\u3000queue: b", r"line 6: column 1 has U\+3000 IDEOGRAPHIC SPACE"),
        (" image: a\n \u00a0queue: b", r"line 6: column 2 has U\+00A0"),
        (" tags:\n -\u00a0a", r"line 6: column 3 has U\+00A0"),
        (" tags: [a,\u2009b]", r"line 5: column 11 has U\+2009 THIN SPACE"),
        (" script: |\u00a0\n  a", r"line 5 has U\+00A0 NO-BREAK SPACE in column 11"),
        (" ima\u200bge: a", r"line 5: column 5 has U\+200B ZERO WIDTH SPACE"),
        (" image: a\n\ufeff---\n", r"line 6: column 1 has U\+FEFF"),
        (" image: \u201ca\u201d", r"line 5: column 9 has U\+201C LEFT DOUBLE QUOTATION MARK"),
        (' image: "a\u201d\n queue: b', r"line 5 has U\+201D"),
        (" tags:\n  \u2013 a", r"line 6: column 3 has U\+2013 EN DASH"),
        (" queue: b\n image\uff1aa\n kill: no", r"line 6 has U\+FF1A FULLWIDTH COLON"),
        ("\timage: a", r"line 5 has U\+0009 TAB in column 1"),
        (" image: a\n \tqueue: b", r"line 6 has U\+0009 TAB"),
        (" image: a\x1b", r"line 5: unacceptable character U\+001B"),
        (" image: a\n 'image': b", "line 6: duplicate key 'image', first given on line 5"),
        (f" image: a\n{HEADER}", "line 6: duplicate key 'apiVersion', first given on line 1"),
    ],
)
def test_a_lookalike_character_or_a_duplicate_key_is_named_with_its_line(text, expected):
    with pytest.raises(Invalid, match=expected):
        read_spec(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"a": 1, "b": 2, "a": 3}', "duplicate key 'a'"), ('{\n\t"a":\u00a01\n}', r"line 2: column 6 has U\+00A0")],
)
def test_json_errors_are_named_too(text, expected):
    with pytest.raises(Invalid, match=expected):
        read_manifests(text.encode(), "f")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (' "\u00a0a\u200b" # \u00a0', "\u00a0a\u200b"),
        (" |\n  \u201ca:\u00a0b\u201d\t\n", "\u201ca:\u00a0b\u201d\t\n"),
        (" echo 10\u00a0km \u2013 it\u2019s far", "echo 10\u00a0km \u2013 it\u2019s far"),
        (" echo \U0001f469\u200d\U0001f4bb", "echo \U0001f469\u200d\U0001f4bb"),
        ("\ta\t# note\n\t\n", "a"),
    ],
)
def test_lookalike_characters_are_kept_in_values_and_a_tab_is_a_valid_separator(written, expected):
    assert read_spec(f" script:{written}") == {"script": expected}
