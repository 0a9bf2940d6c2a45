"""Parses Athena's DDL and maintenance statements."""

from dialect import create_table, dml
from dialect import statements as s
from dialect.columns import column, column_or_field
from dialect.cursor import Cursor
from dialect.errors import MalformedError
from dialect.properties import to_iceberg
from dialect.tokens import trino_name


def parse(sql: str, database: str) -> s.Statement:
    cursor = Cursor(sql)
    statement = _statement(cursor, database)
    cursor.take("end")
    return statement


def _statement(cursor: Cursor, database: str) -> s.Statement:
    if cursor.accept("CREATE DATABASE") or cursor.accept("CREATE SCHEMA"):
        return _create_database(cursor)
    if cursor.accept("DROP DATABASE") or cursor.accept("DROP SCHEMA"):
        if_exists = cursor.accept("IF EXISTS")
        name = cursor.name()
        cascade = not cursor.accept("RESTRICT") and cursor.accept("CASCADE")
        return s.DropDatabase(name, if_exists, cascade)
    if cursor.accept("CREATE TABLE"):
        if_not_exists = cursor.accept("IF NOT EXISTS")
        return create_table.iceberg(cursor, _table(cursor, database), if_not_exists)
    if cursor.accept("CREATE EXTERNAL TABLE"):
        if_not_exists = cursor.accept("IF NOT EXISTS")
        return create_table.external(cursor, _table(cursor, database), if_not_exists)
    if cursor.accept("DROP TABLE"):
        if_exists = cursor.accept("IF EXISTS")
        return s.DropTable(_table(cursor, database), if_exists)
    if cursor.accept("ALTER TABLE"):
        return _alter(cursor, _table(cursor, database))
    if cursor.accept("OPTIMIZE"):
        table = _table(cursor, database)
        cursor.expect("REWRITE DATA USING BIN_PACK")
        where = dml.translate(cursor.rest(), []) if cursor.accept("WHERE") else ""
        return s.Optimize(table, where)
    if cursor.accept("VACUUM"):
        return _vacuum(cursor, database)
    if cursor.accept("DESCRIBE") or cursor.accept("SHOW COLUMNS IN"):
        return s.PassThrough(f"DESCRIBE {_table(cursor, database).trino('awsdatacatalog')}")
    if cursor.accept("SHOW TABLES"):
        name = cursor.name() if cursor.accept("IN") else database
        return s.PassThrough(f"SHOW TABLES IN {trino_name(name)}")
    if cursor.accept("SHOW DATABASES") or cursor.accept("SHOW SCHEMAS"):
        return s.PassThrough("SHOW SCHEMAS")
    cursor.fail("a statement that both Athena and the test stack support")


def _table(cursor: Cursor, database: str) -> s.Table:
    name = cursor.name()
    if name == "awsdatacatalog" and cursor.accept("."):
        name = cursor.name()
    return s.Table(name, cursor.name()) if cursor.accept(".") else s.Table(database, name)


def _create_database(cursor: Cursor) -> s.CreateDatabase:
    if_not_exists = cursor.accept("IF NOT EXISTS")
    fields = {
        "Name": cursor.name(),
        "Description": cursor.string_after("COMMENT"),
        "LocationUri": cursor.string_after("LOCATION"),
        "Parameters": cursor.properties() if cursor.accept("WITH DBPROPERTIES") else None,
    }
    return s.CreateDatabase({key: value for key, value in fields.items() if value}, if_not_exists)


def _alter(cursor: Cursor, table: s.Table) -> s.Alteration:
    if cursor.accept("ADD COLUMNS"):
        return s.AddColumns(table, cursor.several(column_or_field))
    if cursor.accept("DROP COLUMN"):
        return s.DropColumn(table, cursor.name())
    if cursor.accept("CHANGE COLUMN") or cursor.accept("CHANGE"):
        return s.ChangeColumn(table, cursor.name(), column(cursor))
    if cursor.accept("SET TBLPROPERTIES"):
        return s.SetProperties(table, to_iceberg(cursor.properties()))
    cursor.fail("ADD COLUMNS, DROP COLUMN, CHANGE COLUMN or SET TBLPROPERTIES")


def _vacuum(cursor: Cursor, database: str) -> s.Vacuum:
    backticked = cursor.next.kind == "backticked"
    name = cursor.name()
    if not cursor.accept("."):
        return s.Vacuum(s.Table(database, name))
    if backticked:
        raise MalformedError("VACUUM takes no backticks around the database name")
    return s.Vacuum(s.Table(name, cursor.name()))
