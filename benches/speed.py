"""Records a second, against peers in the same run."""

from functools import partial
from pathlib import Path
from statistics import median

import awswrangler
import boto3
import pyarrow.parquet

import peers
from harness import Lake, check_rows, show, timed
from workload import Row, Workload, write


def rate(count: int, seconds: float) -> str:
    return f"{count / seconds:,.0f}/s" if count > 100 * seconds else f"{count / seconds:.1f}/s"


def replay(lake: Lake, expected: list[Row], *arguments: object) -> float:
    seconds = lake.run("replay", *arguments).seconds
    lake.check(expected)
    return seconds


def native(folder: Path) -> None:
    work, count = Workload(20_000), 50_000
    path = write(folder / "upsert.json", work.changes(count))
    ours = median(replay(Lake(folder), work.mirror(), path, "--batch-size", 5000) for _ in range(3))
    lake = Lake(folder)
    theirs = timed(lambda: peers.pyiceberg_upsert(lake, path, 5000))
    lake.check(work.mirror())
    show("native upsert", rate(count, ours), f"PyIceberg {rate(count, theirs)}", theirs / ours)

    work, count = Workload(100_000), 500_000
    path, output = write(folder / "scd2.json", work.changes(count)), folder / "history.parquet"
    ours = median(replay(Lake(folder), work.versions(), path, "--mode", "scd2") for _ in range(3))
    theirs = median(timed(lambda: peers.duckdb_history(path, output)) for _ in range(3))
    check_rows(pyarrow.parquet.read_table(output), work.versions())
    show("native scd2", rate(count, ours), f"DuckDB {rate(count, theirs)}", theirs / ours)
    print(f"\nA record has {path.stat().st_size / count:.0f} bytes on average.\n")


def athena(folder: Path) -> None:
    # Its default of a second between polls would measure the wait, not the work.
    awswrangler.config.athena_query_wait_polling_delay = 0.05
    # Without one it makes a session for every call, which takes most of its time.
    boto3.setup_default_session()
    settings = ("--engine", "athena", "--batch-size", 5000)
    work, count = Workload(10_000), 30_000
    path = write(folder / "athena.json", work.changes(count))
    rounds = []
    for _ in range(4):
        upsert = replay(Lake(folder, on_s3=True), work.mirror(), path, *settings)
        scd2 = replay(Lake(folder, on_s3=True), work.versions(), path, "--mode", "scd2", *settings)
        lake = Lake(folder, on_s3=True)
        rounds.append((upsert, scd2, timed(partial(peers.awswrangler_upsert, lake, path, 5000))))
        lake.check(work.mirror())
    # The JVM compiles as it goes, so all take turns, and the first round does not count.
    upsert, scd2, theirs = map(median, zip(*rounds[1:], strict=True))
    few = write(folder / "few.json", work.changes(20))
    each = timed(lambda: peers.statement_per_record(lake, few)) / 20
    lake.check(work.mirror())
    wrangler = f"awswrangler {rate(count, theirs)}"
    show("athena upsert", rate(count, upsert), wrangler, theirs / upsert)
    show(
        "athena upsert",
        rate(count, upsert),
        f"a statement a record {rate(1, each)}",
        each * count / upsert,
    )
    show("athena scd2", rate(count, scd2), f"{wrangler} (upsert)", theirs / scd2)
