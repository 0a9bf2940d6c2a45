"""One seeded workload, and the rows that it must give."""

import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

START = 1_704_067_200
ARN = "arn:aws:dynamodb:us-east-1:111122223333:table/Orders/stream/2024-01-01T00:00:00.000"
STATUSES = ("placed", "paid", "packed", "shipped", "returned")
RECORDS_PER_LINE = 10

Key = tuple[str, str]
# A key and the serial number of its image, which no other image shares.
Row = tuple[str, str, int]


@dataclass
class Workload:
    """Stream records of about 900 bytes with both images. A tenth of the changes are removals."""

    key_count: int
    seed: int = 7
    serial: int = 0
    has_old_images: bool = True
    # Without one, `sk` is an ordinary attribute. `pk` is unique by itself either way.
    has_sort_key: bool = True
    live: dict[Key, tuple[int, str]] = field(default_factory=dict)
    closed: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)
        self.keys = [
            (f"K-{self.random.getrandbits(80):020x}", f"ORDER#{at % 97:02}")
            for at in range(self.key_count)
        ]

    def changes(self, count: int) -> Iterator[str]:
        for _ in range(count):
            key = self.random.choice(self.keys)
            # One in eight of those that can be removed comes to about a tenth of all.
            yield self.change(key, key in self.live and self.random.random() < 1 / 8)

    def put_every_key(self) -> Iterator[str]:
        return (self.change(key, removes=False) for key in self.keys)

    def change(self, key: Key, removes: bool) -> str:
        self.serial += 1
        partition_key = f'"pk":{{"S":"{key[0]}"}}'
        keys = f'{partition_key},"sk":{{"S":"{key[1]}"}}'
        images = ""
        if old := self.live.pop(key, None):
            self.closed.append((*key, old[0]))
            images += f',"OldImage":{{{keys},{old[1]}}}' if self.has_old_images else ""
        if not removes:
            self.live[key] = (self.serial, self.attributes())
            images += f',"NewImage":{{{keys},{self.live[key][1]}}}'
        name = "REMOVE" if removes else "MODIFY" if old else "INSERT"
        return record(self.serial, name, keys if self.has_sort_key else partition_key, images)

    def attributes(self) -> str:
        bits = self.random.getrandbits
        return (
            f'"serial":{{"N":"{self.serial}"}},"status":{{"S":"{STATUSES[bits(8) % 5]}"}},'
            f'"amount":{{"N":"{bits(12)}.{bits(6):02}"}},'
            f'"gift":{{"BOOL":{json.dumps(bits(1) > 0)}}},'
            f'"email":{{"S":"{bits(32):08x}@example.com"}},"note":{{"S":"{bits(256):064x}"}}'
        )

    def mirror(self) -> list[Row]:
        return sorted((*key, serial) for key, (serial, _) in self.live.items())

    def versions(self) -> list[Row]:
        return sorted(self.closed + self.mirror())


def record(serial: int, name: str, keys: str, images: str) -> str:
    return (
        f'{{"eventID":"{serial:032x}","eventName":"{name}","eventVersion":"1.1",'
        f'"eventSource":"aws:dynamodb","awsRegion":"us-east-1","eventSourceARN":"{ARN}",'
        f'"dynamodb":{{"ApproximateCreationDateTime":{START + serial // 100},'
        f'"Keys":{{{keys}}}{images},"SequenceNumber":"{10**20 + serial}",'
        f'"SizeBytes":300,"StreamViewType":"NEW_AND_OLD_IMAGES"}}}}'
    )


def event(records: Iterable[str]) -> str:
    return f'{{"Records":[{",".join(records)}]}}\n'


def write(path: Path, records: Iterator[str]) -> Path:
    """Lambda events of ten records a line, the layout that DuckDB reads fastest."""
    with path.open("w") as file:
        while line := list(islice(records, RECORDS_PER_LINE)):
            file.write(event(line))
    return path
