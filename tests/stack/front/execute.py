"""Carries out a parsed statement, on Trino or straight on Glue."""

from collections import defaultdict
from collections.abc import Callable
from threading import Lock

from dialect import properties
from dialect import statements as s
from dialect.errors import QueryError
from dialect.tokens import trino_name, trino_string
from front import glue, metadata_file, s3
from front.trino import Result
from front.wire import Json

Run = Callable[[str], Result]

# One of Athena's statements can be several of Trino's, which must not interleave.
_DDL_LOCKS: defaultdict[s.Table, Lock] = defaultdict(Lock)


def execute(statement: s.Statement, run: Run) -> Result:
    match statement:
        case s.PassThrough():
            return run(statement.sql)
        case s.Optimize():
            return _optimize(statement, run)
        case s.Vacuum():
            _vacuum(statement.table, run)
        case s.CreateDatabase():
            _create_database(statement)
        case s.DropDatabase():
            _drop_database(statement)
        case _:
            with _DDL_LOCKS[statement.table]:
                _table_ddl(statement, run)
    return Result()


def _create_database(statement: s.CreateDatabase) -> None:
    name = statement.database_input["Name"]
    with glue.LOCK:
        if name not in glue.backend().databases:
            glue.backend().create_database(name, statement.database_input)
        elif not statement.if_not_exists:
            raise QueryError(f"Database {name} already exists")


def _drop_database(statement: s.DropDatabase) -> None:
    with glue.LOCK:
        database = glue.backend().databases.get(statement.name)
        if database is None:
            if not statement.if_exists:
                raise QueryError(f"Database does not exist: {statement.name}", 1301)
        elif database.tables and not statement.cascade:
            raise QueryError(f"Database {statement.name} is not empty")
        else:
            glue.backend().delete_database(statement.name)


def _table_ddl(statement: s.TableDdl, run: Run) -> None:
    table = statement.table
    existing = glue.find(table)
    match statement:
        case s.CreateIceberg() | s.CreateExternal() if existing:
            if not statement.if_not_exists:
                raise QueryError(f"TABLE_ALREADY_EXISTS: Table {table} already exists")
        case s.CreateIceberg():
            run(statement.sql)
            metadata_file.set_properties(table, statement.properties)
        case s.CreateExternal():
            glue.create(table, statement.table_input)
        case s.DropTable():
            if existing and not glue.is_iceberg(existing):
                with glue.LOCK:
                    glue.backend().delete_table(*table)
            elif existing or not statement.if_exists:
                run(f"DROP TABLE {table.trino()}")
        case _:
            _alter(statement, run)


def _alter(statement: s.Alteration, run: Run) -> None:
    table = statement.table
    types = {each["Name"]: each["Type"] for each in glue.columns(metadata_file.entry(table))}
    alter = f"ALTER TABLE {table.trino()}"
    match statement:
        case s.SetProperties():
            metadata_file.set_properties(table, statement.properties)
        case s.DropColumn():
            run(f"{alter} DROP COLUMN {trino_name(statement.name)}")
        case s.AddColumns():
            names = [column.name for column in statement.columns]
            for name in names:
                if name in types or names.count(name) > 1:
                    raise QueryError(f"Cannot add column, name already exists: {name}")
            for column in statement.columns:
                if "." not in column.name:
                    run(f"{alter} ADD COLUMN {column.trino()}")
            if fields := [column for column in statement.columns if "." in column.name]:
                metadata_file.add_fields(table, fields)
        case s.ChangeColumn(_, old_name, column):
            old, new = trino_name(old_name), trino_name(column.name)
            if types.get(old_name) != column.type.glue:
                if column.type.parts:
                    raise QueryError("Cannot update type for nested type")
                run(f"{alter} ALTER COLUMN {old} SET DATA TYPE {column.type.trino}")
            if old != new:
                run(f"{alter} RENAME COLUMN {old} TO {new}")
            if column.comment is not None:
                run(f"COMMENT ON COLUMN {table.trino()}.{new} IS {trino_string(column.comment)}")


def _optimize(statement: s.Optimize, run: Run) -> Result:
    metadata = metadata_file.read(statement.table)
    current = metadata.get("current-snapshot-id")
    summaries = [x["summary"] for x in metadata.get("snapshots", []) if x["snapshot-id"] == current]
    thresholds = {
        "total-data-files": _setting(metadata, properties.DATA_FILE_THRESHOLD),
        "total-delete-files": _setting(metadata, properties.DELETE_FILE_THRESHOLD),
    }
    # A writer need not record the totals; without them, there may be work to do.
    if not any(int(x.get(total, n)) >= n for x in summaries for total, n in thresholds.items()):
        return Result()
    where = f" WHERE {statement.where}" if statement.where else ""
    done = run(f"ALTER TABLE {statement.table.trino()} EXECUTE optimize{where}")
    return Result(scanned_bytes=done.scanned_bytes)


def _vacuum(table: s.Table, run: Run) -> None:
    metadata = metadata_file.read(table)
    if not s3.split(metadata["location"])[1]:
        raise QueryError("VACUUM needs a table whose location is not a bucket's root")
    age = _setting(metadata, properties.MAX_AGE_MS)
    for procedure in ("expire_snapshots", "remove_orphan_files"):
        run(f"ALTER TABLE {table.trino()} EXECUTE {procedure}(retention_threshold => '{age}ms')")


def _setting(metadata: Json, name: str) -> int:
    return int(metadata.get("properties", {}).get(name, properties.DEFAULTS[name]))
