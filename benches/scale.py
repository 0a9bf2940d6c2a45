"""How the native engine's first load and its batches grow with the table, on local disk."""

import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median

import usage
from harness import MODES, Lake, duckdb_connection, show
from meter import Usage
from runtime import Function
from source_table import COPIED_AT, SourceTable

SIZES = (100_000, 1_000_000, 10_000_000)
EXPORTED_ROWS = 1_000_000
UPDATES = 5_000
COLD_BATCHES, WARM_UPS, WARM_BATCHES = 3, 2, 7
# With less, the function might cut an event into several batches.
FUNCTION_MEGABYTES = 1_024
FIRST, COLD, WARM = "the first after the load", "cold process", "running process"


def load(lake: Lake, source: SourceTable, copy: Path, mode: str) -> Usage:
    stamp = () if copy.is_dir() else ("--at", COPIED_AT)
    report, used = usage.of_command(lake, "backfill", copy, "--key", "pk", "--mode", mode, *stamp)
    assert report["new"] == source.rows, report
    return used


def batches(
    lake: Lake, deliver: Callable[[Function], Usage], cold: int, warm: int
) -> dict[str, list[Usage]]:
    """The first is kept apart, since it may do work that the load left undone."""
    alone = []
    for _ in range(1 + cold):
        with Function(lake, FUNCTION_MEGABYTES, engine="native") as function:
            alone.append(deliver(function))
    with Function(lake, FUNCTION_MEGABYTES, engine="native") as function:
        in_a_row = [deliver(function) for _ in range(WARM_UPS + warm)]
    return {FIRST: alone[:1], COLD: alone[1:], WARM: in_a_row[WARM_UPS:]}


def updated(lake: Lake, source: SourceTable) -> dict[str, list[Usage]]:
    def deliver(function: Function) -> Usage:
        return usage.of_delivery(function, source.updates(UPDATES))

    return batches(lake, deliver, COLD_BATCHES, WARM_BATCHES)


def summed_up(runs: list[Usage], average: Callable[[Iterable[float]], float]) -> Usage:
    """Memory and disk are the highest of any run."""
    peaks = ("peak MB", "temporary MB")
    return {name: (max if name in peaks else average)(it[name] for it in runs) for name in runs[0]}


def described(used: Usage) -> str:
    return (
        f"{used['CPU seconds']:,.3f} CPU s, {used['seconds']:,.2f} s, "
        f"{used['MB read']:,.1f} MB read, peak {used['peak MB']:,.0f} MB, "
        f"TMPDIR {used['temporary MB']:,.0f} MB"
    )


def sorted_copy_seconds(folder: Path, copy: Path) -> float:
    """DuckDB's CPU time."""
    output, started = folder / "sorted.parquet", time.process_time()
    with duckdb_connection() as database:
        database.sql(f"SET temp_directory = '{folder / 'spilled'}'")
        database.sql(f"COPY (SELECT * FROM '{copy}' ORDER BY pk) TO '{output}' (FORMAT parquet)")
    seconds = time.process_time() - started
    output.unlink()
    return seconds


def scale(folder: Path, sizes: Iterable[int] = SIZES, modes: Iterable[str] = tuple(MODES)) -> None:
    smaller: dict[tuple[str, str], tuple[int, float]] = {}

    def show_growth(mode: str, work: str, rows: int, figures: str, cpu: float) -> None:
        rows_before, cpu_before = smaller.get((mode, work), (rows, cpu))
        smaller[mode, work] = (rows, cpu)
        against = f"{rows_before:,} rows {cpu_before:,.3f} CPU s"
        show(f"{MODES[mode]} of {rows:,} rows, {work}", figures, against, cpu / cpu_before)

    for rows in sizes:
        copy = SourceTable(rows).write_parquet(folder / "copy.parquet")
        size, theirs = copy.stat().st_size / 1e6, sorted_copy_seconds(folder, copy)
        for mode in modes:
            source, lake = SourceTable(rows), Lake(folder)
            loading, cases = load(lake, source, copy, mode), updated(lake, source)
            source.check(lake)
            shutil.rmtree(lake.warehouse)
            ours = loading["CPU seconds"]
            show(
                f"{MODES[mode]} of {rows:,} rows, from {size:,.0f} MB of Parquet",
                described(loading),
                f"DuckDB's sorted copy {theirs:,.2f} CPU s",
                ours / theirs,
            )
            show_growth(mode, "that load", rows, f"{ours:,.3f} CPU s", ours)
            for case, runs in cases.items():
                used, average = summed_up(runs, median), summed_up(runs, mean)["CPU seconds"]
                figures = f"{described(used)}; mean {average:,.3f} CPU s"
                work = f"{UPDATES:,} updates, {case}"
                show_growth(mode, work, rows, figures, used["CPU seconds"])
        copy.unlink()


def export(folder: Path, rows: int = EXPORTED_ROWS, modes: Iterable[str] = tuple(MODES)) -> None:
    source = SourceTable(rows)
    copies = source.write_export(folder / "export"), source.write_parquet(folder / "copy.parquet")
    theirs = sorted_copy_seconds(folder, copies[1])
    copies[1].unlink()
    for mode in modes:
        lake = Lake(folder)
        used = load(lake, source, copies[0], mode)
        source.check(lake)
        shutil.rmtree(lake.warehouse)
        case = f"{MODES[mode]} of {rows:,} rows, from a DynamoDB export"
        against = f"DuckDB's sorted copy of them from Parquet {theirs:,.2f} CPU s"
        show(case, described(used), against, used["CPU seconds"] / theirs)
    shutil.rmtree(copies[0])


def native(folder: Path) -> None:
    scale(folder)
    export(folder)
