"""The operations, in a file for each field."""

import random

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

# What the tests run: operations that are known to be fragile, and a seeded few of the others.
_FRAGILE = [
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
]
_OTHERS = sorted({*OPERATIONS} - {*_FRAGILE, *held_out.OPERATIONS})
SLICE = _FRAGILE + random.Random(0).sample(_OTHERS, 4)
