"""The operations, in a file for each field."""

from sweep.catalogue import (
    arrays,
    formats,
    frames,
    held_out,
    media,
    python,
    storage,
    tables,
    tensors,
    text,
)

_FIELDS = (python, arrays, frames, tables, tensors, text, media, formats, storage, held_out)
OPERATIONS = {name: each for field in _FIELDS for name, each in field.OPERATIONS.items()}
assert len(OPERATIONS) == sum(len(field.OPERATIONS) for field in _FIELDS), "a name is used twice"
LIBRARIES = sorted({name for each in OPERATIONS.values() for name in each.libraries.split()})

# What the tests run: operations that are known to be fragile, and one for each way to stop.
SLICE = [
    "cv2_resize",
    "orjson_dumps",
    "duckdb_sort",
    "pandas_value_counts",
    "pandas_to_json",
    "pandas_factorize",
    "pandas_read_csv",
    "arrow_read_csv",
    "arrow_join",
    "torch_backward",
    "bytes_io_grows",
    "str_grows",
    "pickle",
    "numpy_objects",
    "arrow_large_numbers",
    "polars_lazy_callback",
]
