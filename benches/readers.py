"""What many small commits cost a reader, before and after maintenance."""

from collections import defaultdict
from pathlib import Path
from statistics import median

import pyarrow

import items
import minio
import scale
import trino
import usage
from harness import Lake, show
from meter import Usage
from source_table import SourceTable

ROWS, COMMITS, UPDATES = 1_000_000, 1_000, 100
WARM_UPS, ROUNDS = 4, 7
SCAN = "SELECT count(*), sum(serial), max(pk), max(status), sum(amount), max(email) FROM {}"
LOOKUP = "SELECT pk, serial, status, amount, email, note FROM {} WHERE pk = '{}'"
COMPACTED = "after `maintain --full`"


def frozen(lake: Lake, name: str) -> tuple[str, str]:
    """Enters the table as it is now under another name. Returns that, and its files."""
    catalog, other = lake.catalog(), f"{lake.database}.{name}"
    table = catalog.load_table(lake.table)
    catalog.register_table(other, table.metadata_location)
    summary = lake.summary()
    return other, f"{summary['total-data-files']} data, {summary['total-delete-files']} delete"


def queries(source: SourceTable, table: str, turn: int) -> dict[str, tuple[str, list[object]]]:
    """Each with the first two values of its only row."""
    total = source.rows * (source.rows - 1) // 2
    total += sum(serial - number for number, serial in source.updated.items())
    number = turn * source.rows // (WARM_UPS + ROUNDS)
    key = items.keys(pyarrow.array([number]))[0].as_py()
    return {
        "whole scan": (SCAN.format(table), [source.rows, total]),
        "lookup by key": (LOOKUP.format(table, key), [key, source.updated.get(number, number)]),
    }


def native(folder: Path, rows: int = ROWS, commits: int = COMMITS) -> None:
    with minio.serving(folder) as s3:
        source, lake = SourceTable(rows), Lake(folder, on_s3=True)
        copy = source.write_parquet(folder / "copy.parquet")
        scale.load(lake, source, copy, "upsert")
        copy.unlink()
        feed = (source.updates(UPDATES) for _ in range(commits))
        report, _ = usage.of_command(lake, "replay", "-", "--batch-size", UPDATES, feed=feed)
        assert report["tables"][0]["batches"] == commits, report
        # Snapshots are kept for days, so all three stay readable and can take turns.
        states = {f"after {commits:,} commits": frozen(lake, "committed")}
        lake.run("maintain")
        states["after `maintain`"] = frozen(lake, "maintained")
        lake.run("maintain", "--full")
        states[COMPACTED] = frozen(lake, "compacted")

        runs = defaultdict[str, dict[str, list[Usage]]](lambda: defaultdict(list))
        with trino.serving(folder, s3, lake.table) as reader:
            for turn in range(WARM_UPS + ROUNDS):
                for state, (table, _) in states.items():
                    for query, (sql, expected) in queries(source, table, turn).items():
                        with s3.requests() as requests:
                            found, used = reader.query(sql)
                        if [row[:2] for row in found] != [expected]:
                            raise SystemExit(f"wrong rows {state}: {found}, expected {expected}")
                        fetched = {"GETs": requests["S3 reads"], "MB": requests["MB fetched"]}
                        runs[query][state].append(fetched | used)

    for query, by_state in runs.items():
        medians = {state: scale.summed_up(it[WARM_UPS:], median) for state, it in by_state.items()}
        compacted = medians.pop(COMPACTED)
        for state, used in medians.items():
            for name, value in used.items():
                show(
                    f"Trino, {query} of {rows:,} rows {state} ({states[state][1]} files), {name}",
                    f"{value:,.1f}",
                    f"compacted ({states[COMPACTED][1]} files) {compacted[name]:,.1f}",
                    value / compacted[name],
                )
