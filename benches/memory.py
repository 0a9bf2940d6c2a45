"""Peak memory on large inputs."""

from collections.abc import Iterator
from pathlib import Path

from harness import Lake, show
from workload import Workload, write


def replay(folder: Path) -> None:
    work, count = Workload(100_000), 550_000
    text = write(folder / "large.json", work.changes(count)).read_bytes()
    peaks = []
    for copies in (1, 10):
        # Each copy has keys of its own, so the table grows tenfold too.
        feed = (text.replace(b'"K-', b'"%d-' % copy) for copy in range(copies))
        lake = Lake(folder)
        peaks.append(lake.run_watched("replay", "-", "--mode", "scd2", feed=feed).peak_megabytes)
        rows = lake.catalog().load_table(lake.table).scan(selected_fields=("serial",)).to_arrow()
        assert rows.num_rows == copies * len(work.versions()), "wrong rows"
    small = f"{len(text) / 1e6:,.0f} MB of input {peaks[0]:,.0f} MB"
    show(
        f"replay, {len(text) / 1e8:.1f} GB of input",
        f"{peaks[1]:,.0f} MB",
        small,
        peaks[1] / peaks[0],
    )


def listings(ids: range, changed_every: int) -> Iterator[bytes]:
    yield b"listid|sellerid|price|listtime\n"
    for start in ids[::100_000]:
        part = range(start, min(start + 100_000, ids.stop))
        line = "{}|{}|{}.50|2024-01-01 10:00:00\n".format
        yield "".join(line(n, n % 9973, n % 500 + (n % changed_every == 1)) for n in part).encode()


def snapshot(folder: Path) -> None:
    lake, rows = Lake(folder), 10_000_000
    arguments = ("snapshot", "-", "--key", "listid", "--mode", "scd2")
    first = lake.run_watched(*arguments, feed=listings(range(rows), 1))
    assert first.report["new"] == rows, first.report
    second = lake.run_watched(*arguments, feed=listings(range(1_000, rows + 1_000), 100))
    counts = [second.report[name] for name in ("new", "changed", "deleted")]
    assert counts == [1_000, (rows - 1_000) // 100, 1_000], second.report
    for name, run in (("first load", first), ("1% changed", second)):
        figure = f"{run.peak_megabytes:,.0f} MB in {run.seconds:.0f} s"
        show(f"snapshot, 10,000,000 rows, {name}", figure, "1,000 MB", run.peak_megabytes / 1_000)
