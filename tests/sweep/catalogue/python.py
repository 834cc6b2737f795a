"""CPython and its standard library."""

from functools import partial

from sweep.catalogue.inputs import BLOB, RECORDS, TEXT, WORDS
from sweep.operation import Operation

python = partial(Operation, "python")

SQLITE = """
import sqlite3
db = sqlite3.connect(':memory:')
db.execute('create table t (k integer, v text)')
with db: db.executemany('insert into t values (?, ?)', ((n, f'{n} ' * 100) for n in range(40_000)))
"""
SQLITE_ROWS = "db.execute('select * from t').fetchall()"

OPERATIONS = {
    "str_split": python(TEXT, "set(text.split())"),
    "str_methods": python(
        TEXT, "wide = (text * 2).replace('12', '€'); wide.upper(), wide.encode().decode()"
    ),
    "str_format": python("", "'\\n'.join([f'{n:0100d}' + '%s' % n for n in range(100_000)])"),
    "str_grows": python(
        "part, is_lost = 'word ' * 20_000, [False]",
        """
        text = ''
        try:
            for _ in range(250): text += part
        finally:
            is_lost[0] = 'text' not in locals()
        text
        """,
    ),
    "list_grows": python(
        "rows = list(range(1000))",
        "del rows[1000:]; rows.extend(range(600_000)); kept = rows[:]; del rows[1000:]; kept",
        earlier="rows[:1000]",
    ),
    "dict_grows": python(
        "index = {-n: n for n in range(1, 1000)}",
        """
        index.update((n, str(n)) for n in range(200_000))
        [index.pop(n) for n in range(200_000)], index.copy()
        """,
        earlier="[index[-n] for n in range(1, 1000)]",
    ),
    "bytes_io_grows": python(
        "import io; buffer, part = io.BytesIO(b'earlier'), b'x' * 100_000",
        """
        buffer.truncate(buffer.seek(7))
        for _ in range(200): buffer.write(part)
        whole = buffer.getvalue()
        buffer.truncate(7)
        whole
        """,
        earlier="buffer.getvalue()[:7]",
    ),
    "string_io": python(
        TEXT + "import io",
        "s = io.StringIO(); s.write(text); s.seek(9); s.write(text * 4); s.getvalue()",
    ),
    "text_file": python(
        "lines = [f'línea {n} ' * 12 + '\\n' for n in range(100_000)]",
        """
        with open('text', 'w', encoding='utf-8') as file: file.writelines(lines)
        with open('text', encoding='utf-8') as file: read = file.readlines()
        read
        """,
    ),
    "sorted": python(TEXT, "sorted(text.split(), key=int)"),
    "dict": python("", "{n: str(n) for n in range(250_000)}"),
    "set_algebra": python("s = set(range(200_000))", "(s | set(range(10**5, 4 * 10**5))) - s"),
    "json": python(RECORDS + "import json", "json.loads(json.dumps(records))"),
    "regex": python(TEXT + "import re", "re.findall(r'(\\d)(\\d+)', text[:10**6])"),
    "re_sub": python(TEXT + "import re", "re.sub(' ', ' <space> ' * 8, text)"),
    "pickle": python(RECORDS + "import pickle", "pickle.loads(pickle.dumps(records))"),
    "marshal": python(RECORDS + "import marshal", "marshal.loads(marshal.dumps(records))"),
    "csv": python("import csv; rows = ['a,bb,ccc'] * 150_000", "list(csv.reader(rows))"),
    "csv_writer": python(
        "import csv, io; rows = [(n, 'a \"word\", ' * 40) for n in range(20_000)]",
        "file = io.StringIO(); csv.writer(file).writerows(rows); file.getvalue()",
    ),
    "zlib": python(BLOB + "import zlib; z = zlib.compress(blob, 1)", "zlib.decompress(z)"),
    "gzip": python(BLOB + "import gzip", "gzip.decompress(gzip.compress(blob, 1, mtime=0))"),
    "bz2": python("import bz2", "bz2.decompress(bz2.compress(bytes(10**6)) * 16)"),
    "lzma": python(
        BLOB + "import lzma; z = lzma.compress(blob, preset=0)",
        "lzma.compress(blob[:300_000], preset=3), lzma.decompress(z)",
    ),
    "zipfile": python(
        BLOB + "import io, zipfile",
        """
        with zipfile.ZipFile(file := io.BytesIO(), 'w') as archive: archive.writestr('a', blob)
        zipfile.ZipFile(file).read('a')
        """,
    ),
    "tarfile": python(
        BLOB + "import io, tarfile; member = tarfile.TarInfo('a'); member.size = len(blob)",
        """
        with tarfile.open(fileobj=(file := io.BytesIO()), mode='w') as archive:
            archive.addfile(member, io.BytesIO(blob))
        file.seek(0)
        tarfile.open(fileobj=file).extractfile('a').read()
        """,
    ),
    "sqlite_select": python(
        SQLITE, "db.execute('select * from t order by v').fetchall()", earlier=SQLITE_ROWS
    ),
    "sqlite_insert": python(
        "import contextlib, sqlite3; rows = [(n, f'{n} ' * 100) for n in range(25_000)]",
        """
        with contextlib.closing(sqlite3.connect(':memory:')) as db:
            db.execute('create table t (k integer primary key, v text)')
            with db: db.executemany('insert into t values (?, ?)', rows)
            read = db.execute('select * from t').fetchall()
        read
        """,
    ),
    "struct": python(
        "import struct", "struct.unpack('800000q', struct.pack('800000q', *range(800_000)))"
    ),
    "array": python(
        "import array", "a = array.array('q', range(600_000)); a.extend(a); (a * 2).tobytes()"
    ),
    "decimal": python(
        "from decimal import Decimal", "list(map(str, [Decimal(n) / 7 for n in range(150_000)]))"
    ),
    "big_ints": python("big = (1 << 80_000_000) - 12345", "(big * 999 + big) ^ (big << 77)"),
    "xml_etree": python(
        "import xml.etree.ElementTree as xml\n"
        "page = '<r>' + ''.join(f'<p id=\"{n}\">word {n}</p>' for n in range(65_000)) + '</r>'",
        "[(each.attrib, each.text) for each in xml.fromstring(page)]",
    ),
    "hashlib": python(
        BLOB + "import base64, hashlib",
        "hashlib.sha256(base64.b64encode(blob)).digest(), hashlib.shake_128(b'').digest(10**6)",
    ),
    "collections": python(
        WORDS + "import collections as c",
        "c.Counter(words).most_common(), list(c.deque(words)), c.OrderedDict.fromkeys(words)",
    ),
    "itertools": python(
        "import itertools as i",
        "[list(each) for each in i.tee(i.chain(i.product(range(650), repeat=2), 'abc'))]",
    ),
    "datetime": python(
        "from datetime import datetime, timedelta; start = datetime(2020, 1, 1)",
        "[f'{start + timedelta(0, n)} ' * 30 for n in range(40_000)]",
    ),
}
