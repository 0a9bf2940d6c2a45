"""The same work done with other tools, as a competent user would write it."""

import json
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import awswrangler
import duckdb
import pandas
import pyarrow
from pyiceberg.expressions import In

from harness import Lake

COLUMNS = {"serial": "N", "status": "S", "amount": "N", "gift": "BOOL", "email": "S", "note": "S"}
Item = dict[str, Any]


def changes(path: Path) -> Iterator[tuple[str, Item]]:
    """Each record's event name, and its new image or else its key."""
    with path.open() as file:
        for line in file:
            for record in json.loads(line)["Records"]:
                image = record["dynamodb"].get("NewImage") or record["dynamodb"]["Keys"]
                item = {name: next(iter(value.values())) for name, value in image.items()}
                if "serial" in item:
                    item |= {"serial": int(item["serial"]), "amount": Decimal(item["amount"])}
                yield record["eventName"], item


def batches(path: Path, size: int) -> Iterator[tuple[list[Item], list[Item]]]:
    """The puts and the removals of each batch, with only the last change of each key."""
    stream = changes(path)
    while batch := list(islice(stream, size)):
        last = {(item["pk"], item["sk"]): item for _, item in batch}.values()
        yield [it for it in last if "serial" in it], [it for it in last if "serial" not in it]


def pyiceberg_upsert(lake: Lake, path: Path, size: int) -> None:
    """Joins on `pk` alone, which is unique here. A key of two columns makes it far slower."""
    texts = [(name, pyarrow.string()) for name in ("pk", "sk", "status", "email", "note")]
    others = [("serial", pyarrow.int64()), ("amount", pyarrow.decimal128(10, 2))]
    schema = pyarrow.schema([*texts, *others, ("gift", pyarrow.bool_())])
    catalog = lake.catalog()
    catalog.create_namespace(lake.database)
    table = catalog.create_table(lake.table, schema)
    for puts, removals in batches(path, size):
        table.upsert(pyarrow.Table.from_pylist(puts, schema), join_cols=["pk"])
        gone = {item["pk"] for item in removals}
        table.delete(In("pk", gone))  # type: ignore[call-arg,arg-type]


def duckdb_history(path: Path, output: Path) -> None:
    """JSON to SCD2 Parquet, with no Iceberg and no earlier state."""
    kinds = {"serial": "BIGINT", "amount": "DECIMAL(10,2)", "gift": "BOOLEAN"}
    image = ", ".join(f'{name} STRUCT("{tag}" VARCHAR)' for name, tag in COLUMNS.items())
    record = (
        "STRUCT(dynamodb STRUCT(ApproximateCreationDateTime BIGINT, SequenceNumber VARCHAR, "
        f"Keys STRUCT(pk STRUCT(S VARCHAR), sk STRUCT(S VARCHAR)), NewImage STRUCT({image})))[]"
    )
    values = ", ".join(
        f'd.NewImage.{name}."{tag}"::{kinds.get(name, "VARCHAR")} AS {name}'
        for name, tag in COLUMNS.items()
    )
    duckdb.sql(f"""
        COPY (
          WITH records AS (
            SELECT unnest(Records).dynamodb AS d
            FROM read_json('{path}', format = 'newline_delimited',
                           columns = {{Records: '{record}'}})),
          flat AS (
            SELECT d.Keys.pk.S AS pk, d.Keys.sk.S AS sk, {values}, d.SequenceNumber AS sequence,
                   make_timestamp(d.ApproximateCreationDateTime * 1000000) AS valid_from
            FROM records)
          SELECT * EXCLUDE (sequence),
                 lead(valid_from) OVER w - INTERVAL 1 MICROSECOND AS valid_to,
                 lead(valid_from) OVER w IS NULL AS active
          FROM flat WINDOW w AS (PARTITION BY pk, sk ORDER BY sequence) QUALIFY serial IS NOT NULL
        ) TO '{output}' (FORMAT parquet)""")


def awswrangler_upsert(lake: Lake, path: Path, size: int) -> None:
    awswrangler.catalog.create_database(lake.database)
    shared: dict[str, Any] = {
        "database": lake.database,
        "table": "t",
        "merge_cols": ["pk", "sk"],
        "s3_output": f"{lake.warehouse}/results/",
        "keep_files": False,
    }
    for puts, removals in batches(path, size):
        awswrangler.athena.to_iceberg(
            pandas.DataFrame(puts),
            table_location=f"{lake.warehouse}/t/",
            temp_path=f"{lake.warehouse}/puts/",
            dtype={"amount": "decimal(10,2)"},
            **shared,
        )
        awswrangler.athena.delete_from_iceberg_table(
            pandas.DataFrame(removals), temp_path=f"{lake.warehouse}/removals/", **shared
        )


def statement_per_record(lake: Lake, path: Path) -> None:
    """Into the table that `awswrangler_upsert` made."""

    def literal(value: object) -> str:
        quoted = "'" + str(value).replace("'", "''") + "'"
        return (
            f"DECIMAL {quoted}"
            if isinstance(value, Decimal)
            else quoted
            if isinstance(value, str)
            else str(value)
        )

    for name, item in changes(path):
        values = {column: literal(value) for column, value in item.items()}
        where = f"WHERE pk = {values['pk']} AND sk = {values['sk']}"
        sql = {
            "INSERT": f"INSERT INTO t ({', '.join(values)}) VALUES ({', '.join(values.values())})",
            "MODIFY": f"UPDATE t SET {', '.join(map(' = '.join, values.items()))} {where}",
            "REMOVE": f"DELETE FROM t {where}",
        }[name]
        awswrangler.athena.start_query_execution(
            sql,
            lake.database,
            f"{lake.warehouse}/results/",
            wait=True,
            athena_query_wait_polling_delay=0.05,
        )
