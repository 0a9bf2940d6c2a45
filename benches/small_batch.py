"""What 100 changes cost, after many commits and on Athena."""

from pathlib import Path
from statistics import median

from harness import Finished, Lake, show
from workload import Workload, write

ATHENA = ("--engine", "athena")


def loaded(folder: Path, work: Workload, mode: str, on_s3: bool, rounds: int = 1) -> Lake:
    """A maintained table in which every key was put `rounds` times."""
    lake = Lake(folder, on_s3)
    for _ in range(rounds):
        lake.run("replay", write(folder / "load.json", work.put_every_key()), "--mode", mode)
    lake.run("maintain")
    return lake


def batch(folder: Path, lake: Lake, work: Workload, *arguments: object) -> Finished:
    return lake.run("replay", write(folder / "batch.json", work.changes(100)), *arguments)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


def native(folder: Path) -> None:
    work = Workload(100_000)
    lake = loaded(folder, work, "upsert", on_s3=False)
    times = [batch(folder, lake, work).seconds for _ in range(1_005)]
    lake.check(work.mirror())
    early, late = median(times[4:15]), median(times[994:])
    show(
        "native upsert, commit 1,000",
        milliseconds(late),
        f"commit 10 {milliseconds(early)}",
        late / early,
    )


def scanned(run: Finished) -> float:
    """Megabytes, over every statement of the run."""
    return float(run.report["tables"][0]["bytes_scanned"] / 1e6)


def athena(folder: Path) -> None:
    work = Workload(1_000_000)
    lake = loaded(folder, work, "upsert", on_s3=True)
    size = lake.live_megabytes()
    for case, has_old_images in (("", True), (", no old images", False)):
        work.has_old_images = has_old_images
        read = scanned(batch(folder, lake, work, *ATHENA))
        lake.check(work.mirror())
        show(
            f"athena upsert{case}, scanned",
            f"{read:.1f} MB",
            f"the table {size:.1f} MB",
            read / size,
        )

    reads = []
    for rounds in (1, 11):
        work = Workload(100_000)
        lake = loaded(folder, work, "scd2", on_s3=True, rounds=rounds)
        # In order: the batch is from a later second than any closed version.
        work.serial += 100
        reads.append(scanned(batch(folder, lake, work, *ATHENA)))
        lake.check(work.versions())
    case = "athena scd2, scanned, ten closed versions a key"
    show(case, f"{reads[1]:.1f} MB", f"none {reads[0]:.1f} MB", reads[1] / reads[0])
    again = scanned(lake.run("replay", folder / "batch.json", *ATHENA))
    lake.check(work.versions())
    case = "athena scd2, scanned, the same batch again"
    show(case, f"{again:.1f} MB", f"in order {reads[1]:.1f} MB", again / reads[1])


def latency(folder: Path) -> None:
    for mode in ("upsert", "scd2"):
        work = Workload(20_000)
        lake = loaded(folder, work, mode, on_s3=True)
        engines = ("native", "athena")
        turns = [
            [batch(folder, lake, work, "--engine", it).report for it in engines] for _ in range(5)
        ]
        lake.check(work.mirror() if mode == "upsert" else work.versions())
        ours, theirs = (
            median(turn[at]["tables"][0]["merge_millis"] for turn in turns) for at in (0, 1)
        )
        show(
            f"native {mode} on S3, to commit",
            f"{ours:,} ms",
            f"athena {theirs:,} ms",
            theirs / ours,
        )
