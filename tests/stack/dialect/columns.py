"""Column definitions in Athena's DDL, and their spelling in Glue and Trino."""

import re
from functools import partial
from typing import NamedTuple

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


class Type(NamedTuple):
    glue: str
    trino: str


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


def column(cursor: Cursor, iceberg: bool = True) -> Column:
    parsed = Column(cursor.name(), _type(cursor, iceberg), cursor.string_after("COMMENT"))
    # Trino would accept such a comment, and leave all the columns out of Glue.
    if not glue_accepts_comment(parsed.comment or ""):
        raise QueryError(
            f"ValidationException: the comment of column {parsed.name} must be one line "
            "of at most 255 characters"
        )
    return parsed


def _type(cursor: Cursor, iceberg: bool) -> Type:
    for name, trino in SCALARS.items():
        if cursor.accept(name.upper()):
            return Type(name, trino)
    if cursor.accept("DECIMAL"):
        sizes = cursor.several(Cursor.integer) if cursor.next.text == "(" else [10]
        precision, scale = [*sizes, 0][:2]
        if len(sizes) > 2 or not 1 <= precision <= 38 or scale > precision:
            raise QueryError(f"Invalid decimal precision and scale: {sizes}")
        return Type(*[f"decimal({precision},{scale})"] * 2)
    for name, arity in (("array", 1), ("map", 2)):
        if cursor.accept(name.upper()):
            parts = cursor.several(partial(_type, iceberg=iceberg), "<>")
            if len(parts) != arity:
                cursor.fail(f"{arity} type(s) in {name}<>")
            return _nested(name, name, parts)
    if cursor.accept("STRUCT"):
        return _nested("struct", "row", cursor.several(partial(_field, iceberg=iceberg), "<>"))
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


def _field(cursor: Cursor, iceberg: bool) -> Type:
    name = cursor.name()
    cursor.expect(":")
    inner = _type(cursor, iceberg)
    return Type(f"{name}:{inner.glue}", f"{trino_name(name)} {inner.trino}")


def _nested(glue: str, trino: str, parts: list[Type]) -> Type:
    return Type(
        f"{glue}<{','.join(part.glue for part in parts)}>",
        f"{trino}({', '.join(part.trino for part in parts)})",
    )
