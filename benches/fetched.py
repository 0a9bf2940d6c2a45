"""What a small batch fetches from S3, as the table grows."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import mean

import minio
import scale
import usage
from harness import MODES, Lake, show
from meter import Usage
from runtime import Function
from source_table import SourceTable

SIZES = (100_000, 1_000_000, 3_000_000)
UPDATES, BATCHES = 100, 10


def deliver(s3: minio.Minio, source: SourceTable, function: Function) -> Usage:
    with s3.requests() as requests:
        used = usage.of_delivery(function, source.updates(UPDATES))
    return used | requests


def native(folder: Path, sizes: Iterable[int] = SIZES, modes: Iterable[str] = tuple(MODES)) -> None:
    for rows in sizes:
        copy = SourceTable(rows).write_parquet(folder / "copy.parquet")
        for mode in modes:
            with minio.serving(folder) as s3:
                source, lake = SourceTable(rows), Lake(folder, on_s3=True)
                scale.load(lake, source, copy, mode)
                size = lake.live_megabytes()
                cases = scale.batches(lake, partial(deliver, s3, source), BATCHES, BATCHES)
                source.check(lake)
            for case, runs in cases.items():
                used = scale.summed_up(runs, mean)
                show(
                    f"{MODES[mode]} of {rows:,} rows on S3, {UPDATES} updates, {case}",
                    f"{used['MB fetched']:,.2f} MB fetched in {used['S3 reads']:,.0f} GETs, "
                    f"{used['MB put']:,.2f} MB put, {used['CPU seconds']:.3f} CPU s",
                    f"the table {size:,.0f} MB",
                    used["MB fetched"] / size,
                )
        copy.unlink()
