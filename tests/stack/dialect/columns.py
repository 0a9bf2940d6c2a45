"""Column definitions in Athena's DDL, and their spelling in Glue and Trino."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from dialect.cursor import Cursor
from dialect.errors import QueryError
from dialect.tokens import trino_name, trino_string

SCALARS = {
    "boolean": "boolean",
    "int": "integer",
    "bigint": "bigint",
    "float": "real",
    "double": "double",
    "date": "date",
    "timestamp": "timestamp(6)",
    "string": "varchar",
    "binary": "varbinary",
}


ICEBERG_SPELLINGS = {"bigint": "long"}


class Type(NamedTuple):
    glue: str
    trino: str
    parts: tuple[tuple[str, "Type"], ...] = ()

    def iceberg(self, ids: Iterator[int]) -> Any:
        """As Iceberg's metadata holds it."""
        kind = self.glue.partition("<")[0]
        if kind == "struct":
            return {"type": kind, "fields": [iceberg_field(*part, ids) for part in self.parts]}
        if not self.parts:
            return ICEBERG_SPELLINGS.get(kind, kind)
        nested: dict[str, Any] = {"type": "list" if kind == "array" else kind}
        for name, part in self.parts:
            nested |= {f"{name}-id": next(ids), name: part.iceberg(ids)}
        return nested | {f"{self.parts[-1][0]}-required": False}


def iceberg_field(name: str, kind: Type, ids: Iterator[int]) -> dict[str, Any]:
    return {"id": next(ids), "name": name, "required": False, "type": kind.iceberg(ids)}


def glue_type(iceberg: Any) -> str:
    match iceberg:
        case {"fields": fields}:
            listed = ",".join(f"{each['name']}:{glue_type(each['type'])}" for each in fields)
            return f"struct<{listed}>"
        case {"element": element}:
            return f"array<{glue_type(element)}>"
        case {"key": key, "value": value}:
            return f"map<{glue_type(key)},{glue_type(value)}>"
    spellings = {theirs: ours for ours, theirs in ICEBERG_SPELLINGS.items()}
    return spellings.get(iceberg, str(iceberg).replace(" ", ""))


class Column(NamedTuple):
    name: str
    type: Type
    comment: str | None

    def trino(self) -> str:
        comment = "" if self.comment is None else f" COMMENT {trino_string(self.comment)}"
        return f"{trino_name(self.name)} {self.type.trino}{comment}"

    def glue(self) -> dict[str, str]:
        comment = {} if self.comment is None else {"Comment": self.comment}
        return {"Name": self.name, "Type": self.type.glue, **comment}


def glue_accepts_comment(comment: str) -> bool:
    return len(comment) <= 255 and not re.search(r"[\x00-\x08\x0a-\x1f]", comment)


def column(cursor: Cursor, iceberg: bool = True, name: str = "") -> Column:
    parsed = Column(name or cursor.name(), _type(cursor, iceberg), cursor.string_after("COMMENT"))
    # Trino would accept such a comment, and leave all the columns out of Glue.
    if not glue_accepts_comment(parsed.comment or ""):
        raise QueryError(
            f"ValidationException: the comment of column {parsed.name} must be one line "
            "of at most 255 characters"
        )
    return parsed


def column_or_field(cursor: Cursor) -> Column:
    """A nested field has a dotted name, such as items.element.price."""
    return column(cursor, name=cursor.dotted_name())


def _type(cursor: Cursor, iceberg: bool) -> Type:
    for name, trino in SCALARS.items():
        if cursor.accept(name.upper()):
            return Type(name, trino)
    if cursor.accept("DECIMAL"):
        sizes = cursor.several(Cursor.integer) if cursor.next.text == "(" else [10]
        precision, scale = [*sizes, 0][:2]
        if len(sizes) > 2 or not 1 <= precision <= 38 or scale > precision:
            raise QueryError(f"Invalid decimal precision and scale: {sizes}")
        decimal = f"decimal({precision},{scale})"
        return Type(decimal, decimal)
    for name, roles in (("array", ["element"]), ("map", ["key", "value"])):
        if cursor.accept(name.upper()):
            parts = cursor.several(partial(_type, iceberg=iceberg), "<>")
            if len(parts) != len(roles):
                cursor.fail(f"{len(roles)} type(s) in {name}<>")
            return Type(
                f"{name}<{','.join(part.glue for part in parts)}>",
                f"{name}({', '.join(part.trino for part in parts)})",
                tuple(zip(roles, parts, strict=True)),
            )
    if cursor.accept("STRUCT"):
        fields = cursor.several(partial(_field, iceberg=iceberg), "<>")
        return Type(
            f"struct<{','.join(f'{name}:{kind.glue}' for name, kind in fields)}>",
            f"row({', '.join(f'{trino_name(name)} {kind.trino}' for name, kind in fields)})",
            tuple(fields),
        )
    if not iceberg:
        for name in ("tinyint", "smallint"):
            if cursor.accept(name.upper()):
                return Type(name, name)
        for name in ("char", "varchar"):
            if cursor.accept(f"{name.upper()} ("):
                sized = f"{name}({cursor.integer()})"
                cursor.expect(")")
                return Type(sized, sized)
    cursor.fail(f"a type: {', '.join(SCALARS)}, decimal, array, map or struct")


def _field(cursor: Cursor, iceberg: bool) -> tuple[str, Type]:
    name = cursor.name()
    cursor.expect(":")
    return name, _type(cursor, iceberg)
