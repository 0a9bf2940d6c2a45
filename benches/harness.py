"""Runs the program, reads its tables with another engine, and prints figures."""

import json
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyiceberg.catalog import Catalog, load_catalog

from workload import Row

RELEASE = "target/x86_64-unknown-linux-gnu/release"
BINARIES = Path(os.environ.get("DYNABERG_BENCH_BINARIES", RELEASE)).resolve()


@dataclass
class Finished:
    report: Any
    seconds: float
    peak_megabytes: float


def peak_megabytes(process: "subprocess.Popen[bytes]") -> float:
    """Of a running process. `ru_maxrss` would count the Python that it was forked from."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    peaks = [line.split()[1] for line in status.splitlines() if line.startswith("VmHWM")]
    return int(peaks[0]) * 1024 / 1e6 if peaks else 0.0


class Lake:
    """A warehouse and a database of its own, on local disk or on the stack's S3."""

    def __init__(self, folder: Path, on_s3: bool = False) -> None:
        self.database = f"b{uuid.uuid4().hex[:12]}"
        self.table = f"{self.database}.t"
        self.on_s3 = on_s3
        root = f"s3://{os.environ['DYNABERG_TEST_BUCKET']}" if on_s3 else folder
        self.warehouse = f"{root}/{self.database}"

    def command(self, *arguments: object) -> list[str]:
        settings = ["--json", "--warehouse", self.warehouse, "--table", self.table]
        return [str(BINARIES / "dynaberg"), *map(str, arguments), *settings]

    def run(self, *arguments: object) -> Finished:
        started = time.perf_counter()
        output = subprocess.run(self.command(*arguments), check=True, stdout=subprocess.PIPE)
        return Finished(json.loads(output.stdout), time.perf_counter() - started, 0)

    def run_watched(self, *arguments: object, feed: Iterable[bytes] = ()) -> Finished:
        """As `run`, with standard input and the peak of its memory."""
        started, peak = time.perf_counter(), 0.0
        pipe = subprocess.PIPE
        with subprocess.Popen(self.command(*arguments), stdin=pipe, stdout=pipe) as process:
            assert process.stdin and process.stdout
            process.stdin.writelines(feed)
            process.stdin.close()
            while process.poll() is None:
                peak = max(peak, peak_megabytes(process))
                time.sleep(0.02)
            assert process.returncode == 0, f"exit {process.returncode}"
            return Finished(json.load(process.stdout), time.perf_counter() - started, peak)

    def catalog(self) -> Catalog:
        if self.on_s3:
            # Without a region, PyArrow asks the real S3 for the bucket's.
            s3 = {
                "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
                "s3.region": os.environ["AWS_REGION"],
            }
            return load_catalog("glue", type="glue", **s3)
        Path(self.warehouse).mkdir(exist_ok=True)
        uri = f"sqlite:///{self.warehouse}/catalog.db"
        return load_catalog("dynaberg", uri=uri, warehouse=f"file://{self.warehouse}")

    def check(self, expected: list[Row]) -> None:
        """No time counts until PyIceberg has read the right rows."""
        scan = self.catalog().load_table(self.table).scan(selected_fields=("pk", "sk", "serial"))
        check_rows(scan.to_arrow(), expected)


def check_rows(table: Any, expected: list[Row]) -> None:
    found = sorted(zip(*(table[name].to_pylist() for name in ("pk", "sk", "serial")), strict=True))
    if found != expected:
        raise SystemExit(f"wrong rows: found {len(found)}, expected {len(expected)}")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def show(case: str, ours: str, against: str, ratio: float) -> None:
    print(f"| {case} | {ours} | {against} | {ratio:,.2f} |", flush=True)
