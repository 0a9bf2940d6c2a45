"""MinIO in place of the stack's S3, whose range reads cost as much as whole objects do."""

import os
import re
import shutil
import subprocess
import tempfile
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import boto3

from harness import STACK_DIR, answers, await_server, free_port
from meter import Usage, observed

# MinIO refuses the stack's secret key, which is too short. moto takes any.
SECRET_KEY = "testing-minio"
SETTINGS = {
    "MINIO_ROOT_PASSWORD": SECRET_KEY,
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "MINIO_PROMETHEUS_AUTH_TYPE": "public",
}
READS = ("GetObject", "HeadObject")
FREE = ("DeleteObject", "DeleteMultipleObjects", "AbortMultipartUpload")
METRIC = re.compile(r'^minio_api_requests_(\w+)\{(?:name="(\w+)")?.*\} (\S+)$', re.MULTILINE)


@dataclass
class Minio:
    endpoint: str

    def so_far(self) -> Usage:
        """By MinIO's own metrics, and the stack's count of calls to Glue."""
        with urllib.request.urlopen(f"{self.endpoint}/minio/metrics/v3/api/requests") as reply:
            found = METRIC.findall(reply.read().decode())
        totals = defaultdict[str, float](float)
        for metric, call, value in found:
            if metric != "total":
                totals[metric] += float(value)
            elif call not in FREE:
                totals["reads" if call in READS else "writes"] += float(value)
        calls = observed("calls")
        return {
            "S3 reads": totals["reads"],
            "S3 writes": totals["writes"],
            "MB fetched": totals["traffic_sent_bytes"] / 1e6,
            "MB put": totals["traffic_received_bytes"] / 1e6,
            "Glue requests": sum(n for action, n in calls.items() if action.startswith("glue:")),
        }

    @contextmanager
    def requests(self) -> Iterator[Usage]:
        """Filled when the block ends."""
        usage: Usage = {}
        before = self.so_far()
        yield usage
        usage |= {name: value - before[name] for name, value in self.so_far().items()}


def program() -> str:
    found = shutil.which("minio", path=STACK_DIR / "minio" / "bin") or shutil.which("minio")
    if not found:
        install = f"micromamba create -y -p {STACK_DIR / 'minio'} -c conda-forge minio-server"
        raise SystemExit(f"this benchmark needs MinIO: put `minio` on PATH, or run `{install}`")
    return found


@contextmanager
def serving(folder: Path) -> Iterator[Minio]:
    """Meanwhile it is the S3 of this process, and of those that it starts. Glue stays moto."""
    if "DYNABERG_TEST_STACK" not in os.environ:
        raise SystemExit("this benchmark needs the test stack: run `make bench`")
    address = f"127.0.0.1:{free_port()}"
    endpoint, user = f"http://{address}", os.environ["AWS_ACCESS_KEY_ID"]
    variables = {"AWS_ENDPOINT_URL_S3": endpoint, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    with tempfile.TemporaryDirectory(dir=folder) as home, mock.patch.dict(os.environ, variables):
        process = subprocess.Popen(
            [program(), "server", f"{home}/data", "--address", address, "--quiet"],
            env=SETTINGS | {"MINIO_ROOT_USER": user, "HOME": home, "PATH": os.defpath},
            stdout=subprocess.DEVNULL,
        )
        try:
            await_server(process, lambda: answers(f"{endpoint}/minio/health/cluster"))
            boto3.Session().client("s3").create_bucket(Bucket=os.environ["DYNABERG_TEST_BUCKET"])
            yield Minio(endpoint)
        finally:
            process.kill()
            process.wait()
