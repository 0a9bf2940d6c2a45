"""The table properties that Athena allows on Iceberg tables."""

from dialect.errors import QueryError

MAX_AGE_MS = "history.expire.max-snapshot-age-ms"
DATA_FILE_THRESHOLD = "optimize_rewrite_data_file_threshold"
DELETE_FILE_THRESHOLD = "optimize_rewrite_delete_file_threshold"
DEFAULTS = {MAX_AGE_MS: 432_000_000, DATA_FILE_THRESHOLD: 5, DELETE_FILE_THRESHOLD: 2}

# Athena's name: (the name in Iceberg's metadata, the factor between them, the largest value)
_NUMBERS = {
    "vacuum_max_snapshot_age_seconds": (MAX_AGE_MS, 1000, 2**53),
    "vacuum_min_snapshots_to_keep": ("history.expire.min-snapshots-to-keep", 1, 2**31 - 1),
    "vacuum_max_metadata_files_to_keep": ("write.metadata.previous-versions-max", 1, 2**31 - 1),
    "write_target_data_file_size_bytes": ("write.target-file-size-bytes", 1, 2**53),
    DATA_FILE_THRESHOLD: (DATA_FILE_THRESHOLD, 1, 49),
    DELETE_FILE_THRESHOLD: (DELETE_FILE_THRESHOLD, 1, 49),
}
_CHOICES = {
    "format": ("write.format.default", ("parquet", "orc", "avro")),
    "write_compression": ("write.parquet.compression-codec", ("zstd", "snappy", "gzip", "lz4")),
}


def to_iceberg(properties: dict[str, str]) -> dict[str, str]:
    return dict(_convert(key.lower(), value.lower()) for key, value in properties.items())


def _convert(key: str, value: str) -> tuple[str, str]:
    if key in _NUMBERS:
        name, factor, largest = _NUMBERS[key]
        if value.isdecimal() and 1 <= int(value) <= largest:
            return name, str(int(value) * factor)
    elif key in _CHOICES:
        name, choices = _CHOICES[key]
        if value in choices:
            return name, value
    else:
        raise QueryError(f"Unsupported table property key: {key}", 1200)
    raise QueryError(f"Invalid value for table property {key}: {value}")
