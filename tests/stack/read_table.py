#!/usr/bin/env python3
"""Prints an Iceberg table's rows as JSON Lines, as PyIceberg reads them."""

import argparse
import base64
import json
import os
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote
from uuid import UUID

from pyiceberg.catalog import Catalog


def local_catalog(warehouse: Path) -> Catalog:
    from pyiceberg.catalog.sql import SqlCatalog

    database = warehouse.resolve() / "catalog.db"
    if not database.exists():  # SqlCatalog would create it
        raise SystemExit(f"no catalog at {database}")
    return SqlCatalog("dynaberg", uri=f"sqlite:///{quote(str(database))}")


def glue_catalog() -> Catalog:
    from pyiceberg.catalog.glue import GlueCatalog

    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint:
        raise SystemExit("--glue needs AWS_ENDPOINT_URL")
    # With this, Arrow's S3 client takes the region as given instead of asking AWS for it.
    os.environ["AWS_ENDPOINT_URL_S3"] = endpoint
    properties = {
        "glue.endpoint": endpoint,
        "s3.endpoint": endpoint,
        "s3.region": os.environ.get("AWS_REGION", "us-east-1"),
    }
    return GlueCatalog("glue", None, **properties)


def text(value: object) -> str:
    """Spells the values that JSON has no type for."""
    match value:
        case Decimal():
            return format(value, "f")
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            utc = value.astimezone(UTC) if value.tzinfo else value
            return utc.replace(tzinfo=None).isoformat(" ", "microseconds")
        case date() | time() | UUID():
            return str(value)
    raise TypeError(f"no JSON form for {type(value).__name__}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--warehouse", type=Path, metavar="DIR", help="a folder with catalog.db")
    where.add_argument("--glue", action="store_true", help="Glue and S3 at AWS_ENDPOINT_URL")
    parser.add_argument("table", metavar="db.table")
    args = parser.parse_args()

    catalog = glue_catalog() if args.glue else local_catalog(args.warehouse)
    for batch in catalog.load_table(args.table).scan().to_arrow().to_batches():
        for row in batch.to_pylist(maps_as_pydicts="strict"):
            print(json.dumps(row, default=text))


if __name__ == "__main__":
    main()
