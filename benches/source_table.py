"""A large DynamoDB table: its full copies, its stream, and the rows that they must give."""

import base64
import gzip
import hashlib
import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

import items
from harness import Lake, duckdb_connection
from workload import ARN, event, record

COPIED_AT = "2023-12-31T00:00:00Z"
ROWS_PER_GROUP, ROWS_PER_EXPORTED_FILE = 100_000, 250_000
# A history has this column, and every row of a mirror counts as active.
ACTIVE = "active_indicator"


@dataclass
class SourceTable:
    """Row n starts with the serial number n. Each update gives it one that no image has had."""

    rows: int
    attributes: items.Attributes = items.typical
    # The row's number and the serial number that it had, for each update so far.
    replaced: list[tuple[int, int]] = field(default_factory=list)
    updated: dict[int, int] = field(default_factory=dict)
    chance: random.Random = field(default_factory=lambda: random.Random(7))

    def numbers(self, size: int = ROWS_PER_GROUP) -> Iterator[items.Column]:
        return (pyarrow.arange(at, min(at + size, self.rows)) for at in range(0, self.rows, size))

    def write_parquet(self, path: Path) -> Path:
        """The table before any update, in no order of its keys."""
        one = pyarrow.arange(0, 1)
        schema = items.images(self.attributes, one, one).schema
        with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=["status"]) as writer:
            for numbers in self.numbers():
                writer.write_batch(items.images(self.attributes, numbers, numbers))
        return path

    def write_export(self, folder: Path) -> Path:
        """The same, as DynamoDB exports it to S3."""
        (folder / "data").mkdir(parents=True)
        listing = []
        for at, numbers in enumerate(self.numbers(ROWS_PER_EXPORTED_FILE)):
            images = items.as_dynamodb_json(items.images(self.attributes, numbers, numbers))
            lines = "".join(f'{{"Item":{image}}}\n' for image in images.to_pylist())
            name, content = f"data/{at}.json.gz", gzip.compress(lines.encode(), compresslevel=1)
            (folder / name).write_bytes(content)
            md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
            listing.append({"itemCount": len(numbers), "md5Checksum": md5, "dataFileS3Key": name})
        (folder / "manifest-files.json").write_text("\n".join(map(json.dumps, listing)))
        summary = {
            "tableArn": ARN.partition("/stream")[0],
            "exportTime": COPIED_AT,
            "outputFormat": "DYNAMODB_JSON",
            "itemCount": self.rows,
        }
        (folder / "manifest-summary.json").write_text(json.dumps(summary))
        return folder

    def updates(self, count: int) -> bytes:
        """One event that updates random rows, with both images."""
        first = len(self.replaced)
        serials = range(self.rows + first, self.rows + first + count)
        for serial in serials:
            number = self.chance.randrange(self.rows)
            self.replaced.append((number, self.updated.get(number, number)))
            self.updated[number] = serial
        numbers, earlier = map(pyarrow.array, zip(*self.replaced[first:], strict=True))
        old, new = (
            items.as_dynamodb_json(items.images(self.attributes, numbers, it)).to_pylist()
            for it in (earlier, pyarrow.array(serials))
        )
        changes = zip(items.keys(numbers).to_pylist(), old, new, strict=True)
        return event(
            record(at, "MODIFY", f'"pk":{{"S":"{key}"}}', f',"OldImage":{was},"NewImage":{now}')
            for at, (key, was, now) in enumerate(changes, first + 1)
        ).encode()

    def check(self, lake: Lake) -> None:
        """Compares a count and a checksum of keys and serial numbers, as PyIceberg reads them."""
        table = lake.catalog().load_table(lake.table)
        is_history = ACTIVE in table.schema().column_names
        columns = ("pk", "serial", ACTIVE) if is_history else ("pk", "serial")
        reader = table.scan(selected_fields=columns).to_arrow_batch_reader()
        found = checksum(reader, ACTIVE if is_history else "true")

        changed = pyarrow.array((number for number, _ in self.replaced), pyarrow.int64())
        old = [versions(changed, pyarrow.array((it for _, it in self.replaced), pyarrow.int64()))]
        new = [versions(changed, pyarrow.arange(self.rows, self.rows + len(changed)))]
        expected = checksum((versions(it, it) for it in self.numbers()), "true")
        expected += checksum(new, "true") - checksum(old, "true")
        expected += checksum(old, "false") if is_history else 0
        if found != expected:
            raise SystemExit(f"wrong rows in a table of {self.rows:,} keys")


def versions(numbers: items.Column, serials: items.Column) -> Any:
    return pyarrow.record_batch({"pk": items.keys(numbers), "serial": serials})


def checksum(batches: Iterable[Any], active: str) -> int:
    """A sum over the rows, with their count in the bits that the hashes cannot reach."""
    total = 0
    sql = f"SELECT count(*), sum(hash(hash(hash(pk), serial::BIGINT), {active})) FROM batch"
    with duckdb_connection() as database:
        for batch in batches:
            count, hashes = database.register("batch", batch).sql(sql).fetchall()[0]
            total += (count << 128) + (hashes or 0)
    return total
