"""Large seeded tables, made a column at a time.

A row's key is a hash of its number, and its other values are hashes of a serial number. So any
image can be made again, and no table is held in memory.
"""

import random
import string
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import pyarrow
from pyarrow import compute

from workload import STATUSES

PHRASES, WORDS, PHRASE_LETTERS = 1 << 17, 20_000, 60

Column = Any
# Makes the attributes other than the key and the serial number.
Attributes = Callable[[Column], dict[str, Column]]


def unsigned(value: int) -> Any:
    return pyarrow.scalar(value % 2**64, pyarrow.uint64())


def hashed(numbers: Column, salt: int) -> Column:
    """SplitMix64, which never gives two numbers the same hash."""
    bits = compute.add(numbers.cast(pyarrow.uint64()), unsigned(salt << 40))
    bits = compute.multiply(bits, unsigned(0x9E3779B97F4A7C15))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = compute.bit_wise_xor(bits, compute.shift_right(bits, unsigned(shift)))
        bits = compute.multiply(bits, unsigned(factor))
    return bits


def below(limit: int, numbers: Column, salt: int) -> Column:
    high = compute.shift_right(hashed(numbers, salt), unsigned(32))
    return compute.shift_right(compute.multiply(high, unsigned(limit)), unsigned(32)).cast("int64")


def joined(*parts: Column | str) -> Column:
    return compute.binary_join_element_wise(*parts, "")


def hexadecimal(numbers: Column, salt: int) -> Column:
    """Of 16 characters."""
    digits = pyarrow.py_buffer(memoryview(hashed(numbers, salt).buffers()[1]).hex().encode())
    fixed = pyarrow.Array.from_buffers(pyarrow.binary(16), len(numbers), [None, digits])
    return fixed.cast(pyarrow.string())


def keys(numbers: Column) -> Column:
    return hexadecimal(numbers, 1)


def narrow(serials: Column) -> dict[str, Column]:
    return {
        "status": pyarrow.array(STATUSES).take(below(len(STATUSES), serials, 2)),
        "quantity": below(1_000, serials, 3),
    }


def order(serials: Column) -> dict[str, Column]:
    cents = below(1_000_000, serials, 4).cast("int32").cast(pyarrow.decimal128(10, 0))
    return narrow(serials) | {
        "amount": cents.view(pyarrow.decimal128(10, 2)),
        "gift": below(2, serials, 5).cast(pyarrow.bool_()),
        "email": joined(hexadecimal(serials, 6), "@example.com"),
    }


def typical(serials: Column) -> dict[str, Column]:
    """Items of about 300 bytes, most of which are random hexadecimal digits."""
    return order(serials) | {"note": joined(*(hexadecimal(serials, it) for it in range(7, 19)))}


def with_text(serials: Column) -> dict[str, Column]:
    """Items of about 1 KB, most of which compresses as prose does."""
    parts = (phrases().take(below(PHRASES, serials, it)) for it in range(7, 22))
    return order(serials) | {"note": joined(*parts)}


@cache
def phrases() -> Column:
    """Of made-up words, whose frequencies follow Zipf's law."""
    chance = random.Random(7)
    words = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9)))
        for _ in range(WORDS)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
    text = " ".join(chance.choices(words, cum_weights=weights, k=PHRASES * PHRASE_LETTERS // 4))
    starts = range(0, PHRASES * PHRASE_LETTERS, PHRASE_LETTERS)
    return pyarrow.array(text[start : start + PHRASE_LETTERS] for start in starts)


def images(attributes: Attributes, numbers: Column, serials: Column) -> Any:
    return pyarrow.record_batch({"pk": keys(numbers), "serial": serials} | attributes(serials))


def as_dynamodb_json(batch: Any) -> Column:
    parts: list[Column | str] = []
    for name, values in zip(batch.column_names, batch.columns, strict=True):
        tag = {"string": "S", "bool": "BOOL"}.get(str(values.type), "N")
        quote = "" if tag == "BOOL" else '"'
        parts += ["," if parts else "{", f'"{name}":{{"{tag}":{quote}']
        parts += [values.cast(pyarrow.string()), quote + "}"]
    return joined(*parts, "}")
