"""What a statement asks for, once its syntax is out of the way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dialect.columns import Column
from dialect.tokens import trino_name


class Table(NamedTuple):
    database: str
    name: str

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"

    def trino(self, catalog: str = "iceberg") -> str:
        return f"{catalog}.{trino_name(self.database)}.{trino_name(self.name)}"


@dataclass
class PassThrough:
    sql: str


@dataclass
class CreateDatabase:
    database_input: dict[str, Any]
    if_not_exists: bool


@dataclass
class DropDatabase:
    name: str
    if_exists: bool
    cascade: bool


@dataclass
class CreateIceberg:
    table: Table
    if_not_exists: bool
    sql: str
    properties: dict[str, str]


@dataclass
class CreateExternal:
    table: Table
    if_not_exists: bool
    table_input: dict[str, Any]


@dataclass
class DropTable:
    table: Table
    if_exists: bool


@dataclass
class AddColumns:
    table: Table
    columns: list[Column]


@dataclass
class DropColumn:
    table: Table
    name: str


@dataclass
class ChangeColumn:
    table: Table
    old_name: str
    column: Column


@dataclass
class SetProperties:
    table: Table
    properties: dict[str, str]


@dataclass
class Optimize:
    table: Table
    where: str


@dataclass
class Vacuum:
    table: Table


Alteration = AddColumns | DropColumn | ChangeColumn | SetProperties
TableDdl = CreateIceberg | CreateExternal | DropTable | Alteration
Statement = PassThrough | CreateDatabase | DropDatabase | TableDdl | Optimize | Vacuum
