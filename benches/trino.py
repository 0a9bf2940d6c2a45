"""A Trino apart from the stack's, which reads from MinIO and whose CPU time is its queries'."""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ROOT, STACK_DIR, await_server, cpu_seconds, free_port
from meter import Usage
from minio import SECRET_KEY, Minio

sys.path.append(str(ROOT / "tests" / "stack"))
import trino_setup


class QueryError(Exception):
    pass


@dataclass
class Trino:
    process: "subprocess.Popen[bytes]"
    port: int

    def query(self, sql: str) -> tuple[list[Any], Usage]:
        """The process's CPU time has the planning too, which the tasks' lacks."""
        headers = {"X-Trino-User": "bench", "X-Trino-Catalog": "iceberg"}
        url = f"http://127.0.0.1:{self.port}/v1/statement"
        request, rows = urllib.request.Request(url, sql.encode(), headers), []
        before = cpu_seconds(self.process)
        while True:
            with urllib.request.urlopen(request) as reply:
                page = json.load(reply)
            if "error" in page:
                raise QueryError(page["error"]["message"])
            rows += page.get("data", [])
            if "nextUri" not in page:
                return rows, {
                    "CPU ms": (cpu_seconds(self.process) - before) * 1000,
                    "CPU ms in tasks": page["stats"]["cpuTimeMillis"],
                }
            request = urllib.request.Request(page["nextUri"], headers=headers)

    def can_read(self, table: str) -> bool:
        try:
            self.query(f"SELECT * FROM {table} LIMIT 1")
        except (OSError, QueryError):
            return False
        return True


@contextmanager
def serving(folder: Path, s3: Minio, table: str) -> Iterator[Trino]:
    """Waits until it reads the table, since it takes queries before it has a node for them."""
    port, glue = free_port(), os.environ["AWS_ENDPOINT_URL"]
    settings = {
        "hive.s3.endpoint": s3.endpoint,
        "hive.s3.aws-access-key": os.environ["AWS_ACCESS_KEY_ID"],
        "hive.s3.aws-secret-key": SECRET_KEY,
    }
    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        (STACK_DIR / "bench.log").open("w") as log,
    ):
        command = trino_setup.prepare(STACK_DIR / "trino", Path(home), port, glue, settings)
        process = subprocess.Popen(command, cwd=home, stdout=log, stderr=log)
        try:
            trino = Trino(process, port)
            await_server(process, lambda: trino.can_read(table))
            yield trino
        finally:
            process.kill()
            process.wait()
