"""Ten libraries that played no part in the gate's design. Never change the guard to suit one."""

from sweep.catalogue.inputs import BLOB, LINES, NUMPY, RECORDS
from sweep.operation import Operation

AVRO = RECORDS + (
    "import fastavro, io\n"
    "kinds = {'id': 'long', 'text': 'string', 'tags': {'type': 'array', 'items': 'double'}}\n"
    "fields = [{'name': name, 'type': kind} for name, kind in kinds.items()]\n"
    "schema = {'type': 'record', 'name': 'r', 'fields': fields}\n"
    "fastavro.writer(file := io.BytesIO(), schema, records); avro = file.getvalue()\n"
)
MODEL = RECORDS + (
    "import json, pydantic\n"
    "rows = pydantic.TypeAdapter(list[dict[str, int | str | list[float]]])\n"
    "data = json.dumps(records)\n"
)
TABLE = (
    "import apsw; db = apsw.Connection(':memory:'); db.execute('create table t(k, v)')\n"
    "db.executemany('insert into t values(?, ?)', ((n, f'w{n} ' * 30) for n in range(60_000)))\n"
)
GRID = NUMPY + (
    "import netCDF4; grid = rng.random((1500, 1500))\n"
    "def write(path):\n"
    "    with netCDF4.Dataset(path, 'w') as file:\n"
    "        file.createDimension('x', 1500)\n"
    "        file.createVariable('v', 'f8', ('x', 'x'))[:] = grid * 2\n"
    "def read(path):\n"
    "    with netCDF4.Dataset(path) as file: return np.array(file['v'][:])\n"
    "write('grid.nc')\n"
)
POINTS = NUMPY + "import shapely; xy = rng.random((60_000, 2))\n"
PAGE = "import pypdfium2; pdf = pypdfium2.PdfDocument.new(); page = pdf.new_page(600, 800)\n"
FUZZ = LINES + "from rapidfuzz import process, distance; heads = [line[:20] for line in lines]\n"

OPERATIONS = {
    "rapidjson_dumps": Operation(
        "rapidjson", RECORDS + "import rapidjson", "rapidjson.dumps(records * 2)"
    ),
    "rapidjson_loads": Operation(
        "rapidjson",
        RECORDS + "import rapidjson; data = rapidjson.dumps(records)",
        "rapidjson.loads(data)",
    ),
    "cbor2_dumps": Operation("cbor2", BLOB + "import cbor2", "cbor2.dumps([blob, 'end'])"),
    "cbor2_loads": Operation(
        "cbor2", RECORDS + "import cbor2; data = cbor2.dumps(records)", "cbor2.loads(data)"
    ),
    "fastavro_write": Operation(
        "fastavro",
        AVRO + "long = [{**row, 'text': row['text'] * 20} for row in records[:8000]]",
        "fastavro.writer(out := io.BytesIO(), schema, long, sync_marker=b'x' * 16); out.getvalue()",
    ),
    "fastavro_read": Operation("fastavro", AVRO, "list(fastavro.reader(io.BytesIO(avro)))"),
    "pydantic_dump": Operation("pydantic", MODEL, "rows.dump_python(records)"),
    "pydantic_validate": Operation("pydantic", MODEL, "rows.validate_json(data)"),
    "cramjam_compress": Operation(
        "cramjam", BLOB + "import cramjam", "bytes(cramjam.snappy.compress_raw(blob + blob))"
    ),
    "cramjam_decompress": Operation(
        "cramjam",
        BLOB + "import cramjam; packed = bytes(cramjam.snappy.compress(blob))",
        "bytes(cramjam.snappy.decompress(packed))",
    ),
    "apsw_select": Operation("apsw", TABLE, "db.execute('select * from t').fetchall()"),
    "apsw_serialize": Operation("apsw", TABLE, "db.serialize('main')"),
    "netcdf_write": Operation("netCDF4", GRID, "write('new.nc'); read('new.nc')"),
    "netcdf_read": Operation("netCDF4", GRID, "read('grid.nc')"),
    "shapely_write": Operation("shapely", POINTS, "shapely.to_wkb(shapely.points(xy)).tolist()"),
    "shapely_read": Operation(
        "shapely",
        POINTS + "wkb = shapely.to_wkb(shapely.linestrings(np.tile(xy, (20, 1))))",
        "shapely.get_coordinates(shapely.from_wkb(wkb))",
    ),
    "pdfium_render": Operation("pypdfium2", PAGE, "page.render(scale=4).to_numpy().copy()"),
    "pdfium_image": Operation("pypdfium2", PAGE, "page.render(scale=3).to_pil().tobytes()"),
    "rapidfuzz_matrix": Operation(
        "rapidfuzz", FUZZ, "process.cdist(heads, heads[:1800], scorer=distance.Prefix.distance)"
    ),
    "rapidfuzz_extract": Operation(
        "rapidfuzz",
        FUZZ,
        "process.extract('w1 w2', heads * 40, scorer=distance.Prefix.distance, limit=None)",
    ),
}
