"""Commits by hand what Athena can change in Iceberg's metadata, and Trino 434 cannot."""

import copy
import itertools
import json
import time
import uuid
from typing import Any

from dialect.columns import Column, glue_type, iceberg_field
from dialect.errors import QueryError
from dialect.statements import Table
from front import glue, s3
from front.wire import Json


def entry(table: Table) -> Json:
    found = glue.find(table)
    if found is None:
        raise QueryError(f"TABLE_NOT_FOUND: Table {table} does not exist", 1301)
    if not glue.is_iceberg(found):
        raise QueryError(f"NOT_SUPPORTED: {table} is not an Iceberg table", 1200)
    return found


def read(table: Table) -> Json:
    return dict(json.loads(s3.read(entry(table)["Parameters"]["metadata_location"])))


def set_properties(table: Table, changes: dict[str, str]) -> None:
    with glue.LOCK:
        metadata = read(table)
        held = metadata.setdefault("properties", {})
        if not all(held.get(name, "").lower() == value for name, value in changes.items()):
            held.update(changes)
            _commit(table, entry(table), metadata)


def add_fields(table: Table, fields: list[Column]) -> None:
    with glue.LOCK:
        metadata, table_input = read(table), copy.deepcopy(entry(table))
        schemas = {schema["schema-id"]: schema for schema in metadata["schemas"]}
        schema = copy.deepcopy(schemas[metadata["current-schema-id"]])
        ids = itertools.count(metadata["last-column-id"] + 1)
        for field in fields:
            *path, name = field.name.split(".")
            siblings = _struct_fields(schema, path)
            if any(each["name"].lower() == name for each in siblings):
                raise QueryError(f"Cannot add column, name already exists: {field.name}")
            siblings.append(iceberg_field(name, field.type, ids))
        schema["schema-id"] = metadata["current-schema-id"] = max(schemas) + 1
        metadata["schemas"].append(schema)
        metadata["last-column-id"] = next(ids) - 1
        changed = {field.name.partition(".")[0] for field in fields}
        types = {each["name"].lower(): each["type"] for each in schema["fields"]}
        for column in glue.columns(table_input):
            if column["Name"] in changed:
                column["Type"] = glue_type(types[column["Name"]])
        _commit(table, table_input, metadata)


def _struct_fields(kind: Any, path: list[str]) -> list[Json]:
    for step in path:
        children = {each["name"].lower(): each["type"] for each in kind.get("fields", [])}
        children |= {role: kind[role] for role in ("element", "value") if role in kind}
        kind = children.get(step)
        if not isinstance(kind, dict):
            raise QueryError(f"Cannot find parent struct: {'.'.join(path)}")
    if "fields" not in kind:
        raise QueryError(f"Cannot add to non-struct column: {'.'.join(path)}")
    fields: list[Json] = kind["fields"]
    return fields


def _commit(table: Table, table_input: Json, metadata: Json) -> None:
    old = table_input["Parameters"]["metadata_location"]
    logged = {"timestamp-ms": metadata["last-updated-ms"], "metadata-file": old}
    metadata.setdefault("metadata-log", []).append(logged)
    metadata["last-updated-ms"] = int(time.time() * 1000)
    folder, _, file = old.rpartition("/")
    number = file.partition("-")[0]
    version = int(number) + 1 if number.isdecimal() else 0
    new = f"{folder}/{version:05}-{uuid.uuid4()}.metadata.json"
    s3.write(new, json.dumps(metadata).encode())
    pointers = {"metadata_location": new, "previous_metadata_location": old}
    glue.update(table, table_input | {"Parameters": table_input["Parameters"] | pointers})
