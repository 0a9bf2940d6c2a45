"""A finished query's rows, in Athena's text forms."""

import base64
import json
from typing import Any

from front.trino import Result
from front.wire import Json


class ResultSet:
    def __init__(self, result: Result, header: bool) -> None:
        self._columns = [_column_info(column) for column in result.columns]
        types = [column["typeSignature"] for column in result.columns]
        # One string a row takes far less memory than a list, and results are kept for good.
        self._rows = [json.dumps([each["Name"] for each in self._columns])] if header else []
        for row in result.rows:
            cells = [None if v is None else _text(v, t) for v, t in zip(row, types, strict=True)]
            self._rows.append(json.dumps(cells))

    def page(self, start: int, size: int) -> Json:
        rows = [
            {"Data": [{} if cell is None else {"VarCharValue": cell} for cell in json.loads(row)]}
            for row in self._rows[start : start + size]
        ]
        page = {"ResultSet": {"Rows": rows, "ResultSetMetadata": {"ColumnInfo": self._columns}}}
        return page | ({"NextToken": str(start + size)} if start + size < len(self._rows) else {})

    def csv(self) -> bytes:
        """Every value is quoted, so that NULL can be an empty field."""

        def field(cell: str | None) -> str:
            return "" if cell is None else '"' + cell.replace('"', '""') + '"'

        return "".join(",".join(map(field, json.loads(row))) + "\n" for row in self._rows).encode()


def _column_info(column: Json) -> Json:
    signature = column["typeSignature"]
    sizes = [each["value"] for each in signature["arguments"] if each["kind"] == "LONG"]
    precision, scale = [*sizes, 0, 0][:2]
    return {
        "CatalogName": "hive",
        "SchemaName": "",
        "TableName": "",
        "Name": column["name"],
        "Label": column["name"],
        "Type": "float" if signature["rawType"] == "real" else signature["rawType"],
        "Precision": precision,
        "Scale": scale,
        "Nullable": "UNKNOWN",
        "CaseSensitive": signature["rawType"] == "varchar",
    }


def _text(value: Any, signature: Json) -> str:
    if value is None:
        return "null"
    kind, arguments = signature["rawType"], signature["arguments"]
    if kind == "boolean":
        return str(value).lower()
    if kind == "varbinary":
        return base64.b64decode(value).hex(" ")
    if kind == "array":
        return "[" + ", ".join(_text(each, arguments[0]["value"]) for each in value) + "]"
    if kind == "map":
        key_type, value_type = (each["value"] for each in arguments)
        pairs = [f"{_text(k, key_type)}={_text(v, value_type)}" for k, v in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if kind == "row":
        pairs = []
        for index, (each, argument) in enumerate(zip(value, arguments, strict=True)):
            name = (argument["value"].get("fieldName") or {}).get("name", f"field{index}")
            pairs.append(f"{name}={_text(each, argument['value']['typeSignature'])}")
        return "{" + ", ".join(pairs) + "}"
    return str(value)
