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

ROUNDS = 5


def rate(count: int, seconds: float) -> str:
    return f"{count / seconds:,.0f}/s" if count > 100 * seconds else f"{count / seconds:.1f}/s"


def replay(lake: Lake, expected: list[Row], *arguments: object) -> float:
    seconds = lake.run("replay", *arguments).seconds
    lake.check(expected)
    return seconds


def medians(rounds: list[tuple[float, ...]]) -> list[float]:
    """Of each contestant. They take turns, since the machine's speed drifts."""
    return [median(times) for times in zip(*rounds, strict=True)]


def native(folder: Path) -> None:
    work, count = Workload(20_000), 50_000
    path = write(folder / "upsert.json", work.changes(count))
    rounds: list[tuple[float, ...]] = []
    for _ in range(ROUNDS):
        ours = replay(Lake(folder), work.mirror(), path, "--batch-size", 5000)
        lake = Lake(folder)
        rounds.append((ours, timed(partial(peers.pyiceberg_upsert, lake, path, 5000))))
        lake.check(work.mirror())
    ours, theirs = medians(rounds)
    show("native upsert", rate(count, ours), f"PyIceberg {rate(count, theirs)}", theirs / ours)

    work, count = Workload(100_000), 500_000
    path, output = write(folder / "scd2.json", work.changes(count)), folder / "history.parquet"
    rounds = []
    for _ in range(ROUNDS):
        ours = replay(Lake(folder), work.versions(), path, "--mode", "scd2")
        rounds.append((ours, timed(lambda: peers.duckdb_history(path, output))))
        check_rows(pyarrow.parquet.read_table(output), work.versions())
    ours, theirs = medians(rounds)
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
    rounds: list[tuple[float, ...]] = []
    for _ in range(1 + ROUNDS):
        upsert = replay(Lake(folder, on_s3=True), work.mirror(), path, *settings)
        scd2 = replay(Lake(folder, on_s3=True), work.versions(), path, "--mode", "scd2", *settings)
        lake = Lake(folder, on_s3=True)
        rounds.append((upsert, scd2, timed(partial(peers.awswrangler_upsert, lake, path, 5000))))
        lake.check(work.mirror())
    # The JVM compiles as it goes, so the first round does not count.
    upsert, scd2, theirs = medians(rounds[1:])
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
