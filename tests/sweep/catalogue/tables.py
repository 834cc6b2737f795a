"""Arrow, datasets and DuckDB."""

from functools import partial

from sweep.catalogue.inputs import CSV, INTEGERS, JSON_LINES, RECORDS
from sweep.operation import Operation

arrow = partial(Operation, "pyarrow")
datasets = partial(Operation, "datasets pyarrow numpy")
duckdb = partial(Operation, "duckdb")

ARROW = INTEGERS + (
    "import pyarrow as pa, pyarrow.compute as pc, pyarrow.csv, pyarrow.json\n"
    "import pyarrow.parquet as pq\n"
    "t = pa.table({'k': a % 500_000, 'v': a})\n"
)
TEXTS = ARROW + "s = pa.table({'s': [f'w{n} ' * 25 for n in range(80_000)]})\n"
# The gate refuses only Arrow's buffers of 16 MiB or more.
LARGE = ARROW + (
    "big = pa.table({'v': np.resize(a, 2_200_000)})\n"
    "words = pa.array(['word ' * 200] * 18_000)\n"
    "pq.write_table(big, 'big', row_group_size=10**7)\n"
    "pq.write_table(pa.table({'s': words}), 'words')\n"
)
DATASETS = RECORDS + "import datasets; datasets.disable_progress_bars()\n"
DUCKDB = """
import duckdb
db = duckdb.connect()
db.execute("create table t as select range k, repeat(range || ' ', 20) v from range(80000)")
"""
# Large enough for several threads to read it, each waiting for the part before its own.
DUCKDB_FILE = """
import duckdb
db = duckdb.connect(config={'threads': 4})
db.execute("copy (select range a, repeat(md5(range::text), 30) b from range(110000)) to '%s'")
"""
DUCKDB_ROWS = "db.execute('select * from t order by k').fetchall()"

OPERATIONS = {
    "arrow_take": arrow(ARROW, "t.sort_by('v').take(a)"),
    "arrow_cast": arrow(ARROW, "pc.utf8_length(t['v'].cast('string').cast('large_string'))"),
    "arrow_large_numbers": arrow(
        LARGE, "pc.add(big['v'], 1).cast('double').combine_chunks().take(big['v'].chunk(0))"
    ),
    "arrow_large_strings": arrow(LARGE, "pc.replace_substring(pc.ascii_upper(words), 'W', 'ww')"),
    "arrow_large_builder": arrow(LARGE + "texts = words.to_pylist()", "pa.array(texts)"),
    "arrow_large_parquet": arrow(
        LARGE, "pq.ParquetFile('big').read(), pq.ParquetFile('words').read(use_threads=False)"
    ),
    "arrow_large_dataset": arrow(LARGE, "pq.read_table('words'), pq.read_table('big')"),
    "arrow_large_feather": arrow(
        LARGE + "from pyarrow import feather",
        "feather.write_feather(big, 'f', chunksize=10**7); feather.read_table('f')",
    ),
    "arrow_large_pandas": Operation(
        "pyarrow pandas numpy", LARGE, "pa.concat_tables([big, big]).to_pandas()"
    ),
    "arrow_join": arrow(
        ARROW + "keys = [('v', 'ascending'), ('vr', 'ascending')]",
        "t.slice(0, 500_000).join(t.slice(0, 200_000), 'k', right_suffix='r').sort_by(keys)",
    ),
    "arrow_group_by": arrow(
        ARROW, "t.slice(0, 400_000).group_by('v').aggregate([('k', 'sum')]).sort_by('v')"
    ),
    "arrow_strings": arrow(
        TEXTS, "pc.binary_join(pc.split_pattern(pc.ascii_upper(s['s'][:50_000]), ' '), '-')"
    ),
    "arrow_dictionary": arrow(ARROW, "pc.unique(t['v'][:300_000]), pc.dictionary_encode(t['k'])"),
    "arrow_read_csv": arrow(ARROW + CSV, "pa.csv.read_csv(io.BytesIO(csv))"),
    "arrow_write_csv": arrow(
        TEXTS, "pa.csv.write_csv(s, sink := pa.BufferOutputStream()); sink.getvalue()"
    ),
    "arrow_read_json": arrow(ARROW + JSON_LINES, "pa.json.read_json(io.BytesIO(jsonl))"),
    "arrow_parquet": arrow(
        ARROW + "pq.write_table(t, file := io.BytesIO()); parquet = file.getvalue()",
        "pq.read_table(pa.BufferReader(parquet))",
    ),
    "arrow_write_parquet": arrow(TEXTS, "pq.write_table(s, 's'); pq.ParquetFile('s').read()"),
    "arrow_write_parquet_buffer": arrow(
        ARROW, "pq.write_table(t, sink := pa.BufferOutputStream()); sink.getvalue()"
    ),
    "arrow_ipc": arrow(
        ARROW + "options = pa.ipc.IpcWriteOptions(compression='lz4')",
        """
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), t.schema, options=options) as out:
            out.write_table(t)
        pa.ipc.open_stream(sink.getvalue()).read_all()
        """,
    ),
    "arrow_dataset": arrow(
        ARROW + "import pyarrow.dataset as ds; pq.write_table(t, 't', row_group_size=200_000)",
        "ds.dataset('t').to_table(filter=ds.field('k') > 9)",
    ),
    "arrow_from_python": arrow(ARROW + RECORDS, "pa.Table.from_pylist(records * 3)"),
    "arrow_to_python": arrow(TEXTS, "s.to_pylist()"),
    "arrow_pandas": Operation(
        "pyarrow pandas numpy",
        TEXTS + "f = s.to_pandas().astype(object)",
        "pa.Table.from_pandas(f).to_pandas(), t.to_pandas()",
    ),
    "datasets_map": datasets(
        DATASETS + "d = datasets.Dataset.from_list(records[:20_000])",
        "d.map(lambda b: {'long': [t * 5 for t in b['text']]}, batched=True, new_fingerprint='f')",
    ),
    "datasets_save_load": datasets(
        DATASETS + "d = datasets.Dataset.from_list(records)",
        "d.save_to_disk('saved'); datasets.load_from_disk('saved', keep_in_memory=True)[:]",
    ),
    "duckdb_sort": duckdb(
        DUCKDB, "db.execute('select * from t order by v').fetchall()", earlier=DUCKDB_ROWS
    ),
    "duckdb_group_by": duckdb(
        DUCKDB,
        "db.sql('select v || k w, list(k) from t group by w order by w').fetchall()",
        earlier=DUCKDB_ROWS,
    ),
    "duckdb_large_json": duckdb(
        DUCKDB_FILE % "in.jsonl", "db.sql(\"select max(b), count(a) from 'in.jsonl'\").fetchall()"
    ),
    "duckdb_large_csv": duckdb(
        DUCKDB_FILE % "in.csv", "db.sql(\"select max(b), count(a) from 'in.csv'\").fetchall()"
    ),
    "duckdb_join": duckdb(
        DUCKDB,
        "db.sql('select count(distinct a.v || b.k) from t a join t b on a.k // 3 = b.k // 3').df()",
        earlier=DUCKDB_ROWS,
    ),
    "duckdb_insert": duckdb(
        DUCKDB + "db = duckdb.connect('file.db'); db.execute('create table u (k int, v text)')",
        """
        db.execute('delete from u')
        db.execute("insert into u select range, repeat(range || ' ', 30) from range(130000)")
        db.execute('select count(*), max(v) from u').fetchall()
        """,
        earlier="db.execute('select count(*) % 130000 from u').fetchall()",
    ),
    "duckdb_json_to_parquet": duckdb(
        "import duckdb, pathlib\n" + JSON_LINES + "pathlib.Path('in.jsonl').write_bytes(jsonl)",
        """
        with duckdb.connect() as db:
            db.execute("copy (from 'in.jsonl' order by b) to 'o.parquet' (use_tmp_file false)")
            rows = db.execute("from 'o.parquet'").fetchall()
        rows
        """,
    ),
}
