"""Runs the program, reads its tables with another engine, and prints figures."""

import json
import os
import socket
import subprocess
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from pyiceberg.catalog import Catalog, load_catalog

from workload import Row

RELEASE = "target/x86_64-unknown-linux-gnu/release"
BINARIES = Path(os.environ.get("DYNABERG_BENCH_BINARIES", RELEASE)).resolve()
ROOT = Path(__file__).resolve().parents[1]
STACK_DIR = Path(os.environ.get("DYNABERG_STACK_DIR") or ROOT / ".stack").resolve()
MODES = {"upsert": "mirror", "scd2": "history"}
START_SECONDS = 300
NO_AWS = {
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
}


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


def cpu_seconds(process: "subprocess.Popen[bytes]") -> float:
    """By the clock that `clock_getcpuclockid` names, since /proc counts only hundredths."""
    return time.clock_gettime(~process.pid << 3 | 2)


def environment() -> dict[str, str]:
    """Work on local disk needs no stack, and must not reach the user's AWS account without one."""
    if "DYNABERG_TEST_BUCKET" in os.environ:
        return dict(os.environ)
    return {name: it for name, it in os.environ.items() if not name.startswith("AWS_")} | NO_AWS


def duckdb_connection() -> Any:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute("SET enable_progress_bar = false")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    try:
        with urllib.request.urlopen(url):
            return True
    except OSError:
        return False


def await_server(process: "subprocess.Popen[bytes]", is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"a server did not start: {process.args!r}")
        time.sleep(0.2)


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
            endpoint = os.environ["AWS_ENDPOINT_URL"]
            # Without a region, PyArrow asks the real S3 for the bucket's.
            s3 = {
                "s3.endpoint": os.environ.get("AWS_ENDPOINT_URL_S3", endpoint),
                "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
                "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
                "s3.region": os.environ["AWS_REGION"],
            }
            return load_catalog("glue", type="glue", **s3)
        Path(self.warehouse).mkdir(exist_ok=True)
        uri = f"sqlite:///{self.warehouse}/catalog.db"
        return load_catalog("dynaberg", uri=uri, warehouse=f"file://{self.warehouse}")

    def summary(self) -> Any:
        snapshot = self.catalog().load_table(self.table).current_snapshot()
        assert snapshot
        return snapshot.summary

    def live_megabytes(self) -> float:
        return int(self.summary()["total-files-size"]) / 1e6

    def data_files(self) -> dict[str, int]:
        """The rows of each, deleted ones included."""
        tasks = self.catalog().load_table(self.table).scan().plan_files()
        return {task.file.file_path: task.file.record_count for task in tasks}

    def rows_written_since(self, earlier_files: dict[str, int]) -> int:
        return sum(rows for path, rows in self.data_files().items() if path not in earlier_files)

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
