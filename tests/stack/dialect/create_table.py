"""CREATE TABLE for Iceberg, which becomes Trino's SQL, and for Hive, which becomes a Glue entry."""

from functools import partial
from typing import Any

from dialect.columns import column
from dialect.cursor import Cursor
from dialect.errors import MalformedError, QueryError
from dialect.properties import to_iceberg
from dialect.statements import CreateExternal, CreateIceberg, Table
from dialect.tokens import trino_name, trino_string

_PARQUET = "org.apache.hadoop.hive.ql.io.parquet"
# Input format, output format and SerDe.
_FORMATS = {
    "PARQUET": (
        f"{_PARQUET}.MapredParquetInputFormat",
        f"{_PARQUET}.MapredParquetOutputFormat",
        f"{_PARQUET}.serde.ParquetHiveSerDe",
    ),
    "TEXTFILE": (
        "org.apache.hadoop.mapred.TextInputFormat",
        "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    ),
}
_DELIMITERS = {
    "FIELDS TERMINATED BY": "field.delim",
    "ESCAPED BY": "escape.delim",
    "COLLECTION ITEMS TERMINATED BY": "collection.delim",
    "MAP KEYS TERMINATED BY": "mapkey.delim",
    "LINES TERMINATED BY": "line.delim",
    "NULL DEFINED AS": "serialization.null.format",
}


def iceberg(cursor: Cursor, table: Table, if_not_exists: bool) -> CreateIceberg:
    if cursor.next.text.upper() in ("WITH", "AS"):
        raise MalformedError("the test stack does not support CREATE TABLE AS")
    columns = cursor.several(column)
    comment = cursor.string_after("COMMENT")
    partitions = cursor.several(_partition) if cursor.accept("PARTITIONED BY") else []
    location = _location(cursor)
    properties = cursor.properties() if cursor.accept("TBLPROPERTIES") else {}
    if properties.pop("table_type", "").lower() != "iceberg":
        raise MalformedError("a table needs EXTERNAL, or the property 'table_type'='ICEBERG'")

    options = [f"location = {trino_string(location.rstrip('/'))}", "format_version = 2"]
    if partitions:
        options.append(f"partitioning = ARRAY[{', '.join(map(trino_string, partitions))}]")
    sql = f"CREATE TABLE {table.trino()} ({', '.join(each.trino() for each in columns)})"
    if comment is not None:
        sql += f" COMMENT {trino_string(comment)}"
    sql += f" WITH ({', '.join(options)})"
    return CreateIceberg(table, if_not_exists, sql, to_iceberg(properties))


def external(cursor: Cursor, table: Table, if_not_exists: bool) -> CreateExternal:
    hive_column = partial(column, iceberg=False)
    columns = cursor.several(hive_column)
    comment = cursor.string_after("COMMENT")
    partitions = cursor.several(hive_column) if cursor.accept("PARTITIONED BY") else []
    storage = _storage(cursor)
    storage |= {"Columns": [each.glue() for each in columns], "Location": _location(cursor)}
    properties = cursor.properties() if cursor.accept("TBLPROPERTIES") else {}
    if properties.get("table_type", "").lower() == "iceberg":
        raise MalformedError("External keyword not supported for table type ICEBERG")
    if comment is not None:
        properties["comment"] = comment
    table_input = {
        "Name": table.name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": {"EXTERNAL": "TRUE", **properties},
        "PartitionKeys": [each.glue() for each in partitions],
        "StorageDescriptor": storage,
    }
    return CreateExternal(table, if_not_exists, table_input)


def _location(cursor: Cursor) -> str:
    cursor.expect("LOCATION")
    location = cursor.string()
    if not location.startswith("s3://"):
        raise QueryError(f"LOCATION must be an s3:// path: {location}")
    return location


def _partition(cursor: Cursor) -> str:
    """Athena writes bucket(16, c) where Trino writes bucket(c, 16)."""
    for transform in ("bucket", "truncate"):
        if cursor.accept(f"{transform.upper()} ("):
            size = cursor.integer()
            cursor.expect(",")
            name = trino_name(cursor.name())
            cursor.expect(")")
            return f"{transform}({name}, {size})"
    for transform in ("year", "month", "day", "hour"):
        if cursor.accept(f"{transform.upper()} ("):
            name = trino_name(cursor.name())
            cursor.expect(")")
            return f"{transform}({name})"
    return trino_name(cursor.name())


def _storage(cursor: Cursor) -> dict[str, Any]:
    parameters = {}
    serde = cursor.string_after("ROW FORMAT SERDE")
    if serde and cursor.accept("WITH SERDEPROPERTIES"):
        parameters = cursor.properties()
    elif not serde and cursor.accept("ROW FORMAT DELIMITED"):
        for phrase, name in _DELIMITERS.items():
            if cursor.accept(phrase):
                parameters[name] = cursor.string()

    reader, writer, usual_serde = _FORMATS["TEXTFILE"]
    if cursor.accept("STORED AS INPUTFORMAT"):
        reader = cursor.string()
        cursor.expect("OUTPUTFORMAT")
        writer = cursor.string()
    elif cursor.accept("STORED AS"):
        if cursor.next.text.upper() not in _FORMATS:
            cursor.fail(" or ".join(_FORMATS))
        reader, writer, usual_serde = _FORMATS[cursor.take("word").upper()]
    return {
        "InputFormat": reader,
        "OutputFormat": writer,
        "SerdeInfo": {"SerializationLibrary": serde or usual_serde, "Parameters": parameters},
    }
