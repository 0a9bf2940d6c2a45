"""What a process uses, as Linux counts it."""

import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from harness import Lake, environment, peak_megabytes
from meter import Usage
from runtime import Function

SECONDS_PER_SAMPLE = 0.02


def megabytes_read(process: "subprocess.Popen[bytes]") -> float:
    """From files, cached or not. Sockets and memory maps do not count."""
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1]) / 1e6


def temporary_megabytes(process: "subprocess.Popen[bytes]", folder: Path) -> float:
    """Of the files in the folder, and of those that are still open but have lost their names."""
    sizes = {}
    for path in (*Path(f"/proc/{process.pid}/fd").iterdir(), *folder.rglob("*")):
        with suppress(OSError):
            if not path.is_symlink() or path.readlink().is_relative_to(folder):
                status = path.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values()) / 1e6


@contextmanager
def sampled(process: "subprocess.Popen[bytes]", temporary: Path, usage: Usage) -> Iterator[None]:
    """Keeps the highest of each figure, since a process that has ended shows none."""
    done = Event()

    def sample() -> None:
        with suppress(OSError):
            now = {
                "MB read": megabytes_read(process),
                "peak MB": peak_megabytes(process),
                "temporary MB": temporary_megabytes(process, temporary),
            }
            usage.update({name: max(usage.get(name, 0), value) for name, value in now.items()})

    def keep_sampling() -> None:
        while not done.wait(SECONDS_PER_SAMPLE):
            sample()

    started, sampler = time.perf_counter(), Thread(target=keep_sampling)
    sample()
    sampler.start()
    try:
        yield
    finally:
        usage["seconds"] = time.perf_counter() - started
        done.set()
        sampler.join()
    sample()


def of_command(
    lake: Lake, *arguments: object, feed: Iterable[bytes] = (), exit_code: int = 0
) -> tuple[Any, Usage]:
    """Runs the program with an empty TMPDIR of its own. Returns its report too."""
    usage: Usage = {}
    before, pipe = resource.getrusage(resource.RUSAGE_CHILDREN), subprocess.PIPE
    with tempfile.TemporaryDirectory() as temporary:
        command, variables = lake.command(*arguments), environment() | {"TMPDIR": temporary}
        with (
            subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables) as process,
            sampled(process, Path(temporary), usage),
        ):
            assert process.stdin and process.stdout
            process.stdin.writelines(feed)
            process.stdin.close()
            output = process.stdout.read()
    if process.returncode != exit_code:
        raise SystemExit(f"`{arguments[0]}` exited with {process.returncode}: {output.decode()}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    usage["CPU seconds"] = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(output), usage


@contextmanager
def of_function(function: Function) -> Iterator[Usage]:
    """Filled when the block ends. A function's first invocation pays for its start too."""
    usage: Usage = {}
    is_warm = function.runtime.first_request > 0
    cpu, read = (function.cpu_seconds(), megabytes_read(function.process)) if is_warm else (0, 0)
    log = function.log_bytes()
    # This starts the peak of its memory again from what it holds now.
    Path(f"/proc/{function.process.pid}/clear_refs").write_text("5")
    with sampled(function.process, Path(function.temporary.name), usage):
        yield usage
    usage["CPU seconds"] = function.cpu_seconds() - cpu
    usage["MB read"] -= read
    usage["KB of log"] = (function.log_bytes() - log) / 1e3


def of_delivery(function: Function, event: bytes) -> Usage:
    with of_function(function) as usage:
        function.deliver(event)
    return usage
