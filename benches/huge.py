"""A native mirror of a hundred million narrow rows, on local disk."""

import shutil
from pathlib import Path
from statistics import median

import items
import scale
import usage
from harness import Lake, show
from meter import Usage
from source_table import SourceTable

ROWS = 100_000_000
MOST_MEGABYTES = 2_000


def native(folder: Path, rows: int = ROWS) -> None:
    """Each figure is shown at once, and counts only if the checks at the end pass."""

    def show_step(step: str, used: Usage) -> None:
        case, limit = f"mirror of {rows:,} narrow rows, {step}", f"{MOST_MEGABYTES:,} MB"
        show(case, scale.described(used), limit, used["peak MB"] / MOST_MEGABYTES)

    source, lake = SourceTable(rows, items.narrow), Lake(folder)
    copy = source.write_parquet(folder / "copy.parquet")
    used = scale.load(lake, source, copy, "upsert")
    show_step(f"loaded into {lake.live_megabytes():,.0f} MB", used)
    for case, runs in scale.updated(lake, source).items():
        show_step(f"{scale.UPDATES:,} updates, {case}", scale.summed_up(runs, median))

    # The updates have left a deleted row in every file, so this rewrites them all.
    before = lake.data_files()
    _, used = usage.of_command(lake, "maintain", "--full")
    show_step(f"`maintain --full` rewrites {lake.rows_written_since(before):,} rows", used)

    # The copy is from before the updates, so exactly their keys must differ.
    report, used = usage.of_command(lake, "verify", copy, exit_code=1)
    differing = len(source.updated)
    assert (report["changed"], report["identical"]) == (differing, rows - differing), report
    show_step(f"`verify` finds the {differing:,} updated keys", used)
    copy.unlink()
    source.check(lake)
    shutil.rmtree(lake.warehouse)
    print("\nPyIceberg reads the right rows.\n", flush=True)
