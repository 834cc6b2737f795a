"""Serializers and compressors."""

from sweep.catalogue.inputs import BLOB, RECORDS
from sweep.operation import Operation

LONG_ROWS = "rows = [{'t': 'word ' * 100}] * 40_000\n"

OPERATIONS = {
    "orjson_dumps": Operation("orjson", LONG_ROWS + "import orjson", "orjson.dumps(rows)"),
    "orjson_loads": Operation(
        "orjson", RECORDS + "import orjson; data = orjson.dumps(records)", "orjson.loads(data)"
    ),
    "ujson_dumps": Operation("ujson", LONG_ROWS + "import ujson", "ujson.dumps(rows)"),
    "ujson_loads": Operation(
        "ujson", RECORDS + "import ujson; data = ujson.dumps(records)", "ujson.loads(data)"
    ),
    "msgpack": Operation(
        "msgpack", RECORDS + "import msgpack", "msgpack.unpackb(msgpack.packb(records))"
    ),
    "msgspec_json": Operation(
        "msgspec", RECORDS + "from msgspec import json", "json.decode(json.encode(records))"
    ),
    "msgspec_msgpack": Operation(
        "msgspec", LONG_ROWS + "from msgspec import msgpack", "msgpack.decode(msgpack.encode(rows))"
    ),
    "yaml": Operation(
        "yaml",
        "import yaml; rows = [{'id': n, 'text': f'w{n}' * 800} for n in range(1500)]",
        "yaml.load(yaml.dump(rows, Dumper=yaml.CSafeDumper), yaml.CSafeLoader)",
    ),
    "zstandard": Operation(
        "zstandard", BLOB + "import zstandard as z", "z.decompress(z.compress(blob))"
    ),
    "zstandard_stream": Operation(
        "zstandard",
        BLOB + "import io, zstandard as z",
        """
        with z.ZstdCompressor().stream_writer(file := io.BytesIO(), closefd=False) as writer:
            writer.write(blob)
        z.ZstdDecompressor().stream_reader(file.getvalue()).read()
        """,
    ),
    "lz4": Operation("lz4", BLOB + "import lz4.frame as z", "z.decompress(z.compress(blob))"),
}
