"""Untidy tables and text, read record by record: the right records, or an error that asks."""

import csv
import io
import json
import random
import re

import pytest
from sampling import largest_sample, make, open_samples, records_of
from support import MIB, run_cli, run_python

import memguard
from memguard._corpus import source

pytestmark = pytest.mark.filterwarnings("error::memguard.MemguardWarning")


def read(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return records_of(tmp_path / name, **options)


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


AB = {"a": [1, 3], "b": [2, 4]}
PEOPLE = {"name": ["Ann", "Bo"], "city": ["Rome", "Oslo"]}
NAMELESS = {"0": PEOPLE["name"], "1": PEOPLE["city"]}
TABLES = [
    # A first row of words is a header by a usual name, by its form, or above a column of labels.
    ("Last Name,Town\nLee,Rome\n", {"Last Name": ["Lee"], "Town": ["Rome"]}),
    ("who,where\nAnn,Rome\n", {"who": ["Ann"], "where": ["Rome"]}),
    ("WHO,WHERE\nAnn,Rome\n", {"WHO": ["Ann"], "WHERE": ["Rome"]}),
    ("English,French\ncat,chat\n", {"English": ["cat"], "French": ["chat"]}),
    ("tweet\nso good\nnot bad\n", {"tweet": ["so good", "not bad"]}),
    ("mood\n" + "glad\nsad\n" * 4, {"mood": ["glad", "sad"] * 4}),
    ("a,b\n1,2,\n3,4,\n", AB),
    ("a,b,\n1,2,\n3,4,\n", AB),
    ("\ufeff\n a ,b \n1,2\n  \n,\n3,4\n,\n", AB),
    ("a, b\n1, 2\n3, 4\n", AB),
    ("a|b\r 1|2\r 3|4", AB),
    ("Report\na;b\n1;2\n3;4\n", AB),
    ("Sales, 2024\na;b\n1;2\n3;4\n", AB),
    ("Report,\n,\na,b\n1,2\n3,4\n", AB),
    ("# made on Monday, by Ann\n# v2\na,b\n1,2\n3,4\n", AB),
    ('A 5" title\n\na\tb\n1\t2\n3\t4\n', AB),
    ("Made,2024\na,b,c\n1,2,x\n", {"a": [1], "b": [2], "c": ["x"]}),
    ("Who,,Sizes,\nn,m,a,b\nx,y,1,2\n", {"n": ["x"], "m": ["y"], "a": [1], "b": [2]}),
    ("Report\nname,city\nAnn,Rome\nBo,Oslo\n", PEOPLE),
    ("My report\nname;city\nAnn;Rome\nBo;Oslo\n", PEOPLE),
    ("Report;\n;\nname;city\nAnn;Rome\nBo;Oslo\n", PEOPLE),
    ("sep=;\nx,y;b\n1;2\n", {"x,y": [1], "b": [2]}),
    ('"x,y";"b"\n"1,z";"2"\n', {"x,y": ["1,z"], "b": [2]}),
    ("a,b\nx,1,2\ny,3,4\n", {"Unnamed: 0": ["x", "y"], **AB}),
    (",0,1\n0,5,6\n", {"Unnamed: 0": [0], "0": [5], "1": [6]}),
    (",c\n0,A1\n1,12\n2,13\n", {"Unnamed: 0": [0, 1, 2], "c": ["A1", "12", "13"]}),
    ("#,name\n1,x\n", {"#": [1], "name": ["x"]}),
    ("land,2020,2021\nPeru,1.5,2\n", {"land": ["Peru"], "2020": [1.5], "2021": [2]}),
    ("state,2018\nOhio,R+7\n", {"state": ["Ohio"], "2018": ["R+7"]}),
    ("t,0,1,2,3,4,5,6,7,8,9\nA" + ",.5" * 10, {"t": ["A"], **{n: [0.5] for n in "0123456789"}}),
    ("a,b\nx,**\ny,**\n" + "z,1\n" * 9, {"a": [*"xy" + "z" * 9], "b": ["**"] * 2 + ["1"] * 9}),
    ("hash,p\n12e45678,1e-300\n12,2E10\n", {"hash": ["12e45678", "12"], "p": [1e-300, 2e10]}),
    # Words for a missing value are text unless the column is of numbers or booleans.
    ("a,b,c\n1.5,TRUE,7\nNA,null, #N/A\n", {"a": [1.5, None], "b": [True, None], "c": [7, None]}),
    ("land,region\nNA,NA\nZA,NA\n", {"land": ["NA", "ZA"], "region": ["NA", "NA"]}),
    # Only a mark that splits the header is a separator.
    ("id,tag\n0,Crime|Noir|War\n1,A|B|C\n", {"id": [0, 1], "tag": ["Crime|Noir|War", "A|B|C"]}),
    ("id,agent\n0,Mozilla (X11; Linux)\n", {"id": [0], "agent": ["Mozilla (X11; Linux)"]}),
    ("id\ttags\n0\ta|b|c\n1\td|e|f\n", {"id": [0, 1], "tags": ["a|b|c", "d|e|f"]}),
    ("user agent\nM (X11; A)\nM (Mac;B)\n", {"user agent": ["M (X11; A)", "M (Mac;B)"]}),
    ("text\nhello; you\n\nfoo; bar\n", {"text": ["hello; you", "foo; bar"]}),
    ('text\nx\n""\n', {"text": ["x", ""]}),
    # Quotes.
    ('n\tt\n1\t"Hi\n2\tso" ok\n3\t"x" y\n', {"n": [1, 2, 3], "t": ['"Hi', 'so" ok', '"x" y']}),
    ('id\ttext\n1\t"a\n""b"""\n', {"id": [1], "text": ['a\n"b"']}),
    ('a,b\n1,5" nail\n2,"x" y\n', {"a": [1, 2], "b": ['5" nail', '"x" y']}),
    ('a, b\n1, "x, y"\n', {"a": [1], "b": ["x, y"]}),
    ("a,b\n1, x\n2,\0\n", {"a": [1, 2], "b": [" x", "\0"]}),
    # Numbers. Those that could be read two ways stay as they are written.
    ("id,n\n9007199254740993,1\n1.5,1.5\n", {"id": ["9007199254740993", "1.5"], "n": [1.0, 1.5]}),
    ("a;b\n1,5;1.234,5\n2;-0,25\n", {"a": [1.5, 2.0], "b": [1234.5, -0.25]}),
    ("a;b;c\n1,5;1.234;1,234\n", {"a": [1.5], "b": ["1.234"], "c": [1.234]}),
    ("a;b\n1,234;1.234\n", {"a": ["1,234"], "b": [1.234]}),
    ("a;b\n1,5;2.5\n", {"a": ["1,5"], "b": [2.5]}),
    ("a\tb\n1,05\t3.869\n", {"a": [1.05], "b": ["3.869"]}),
    ('a,b\n"1,234",3.869\n', {"a": ["1,234"], "b": [3.869]}),
    ("a\tlabels\nx\t8,20\ny\t3\n", {"a": ["x", "y"], "labels": ["8,20", "3"]}),
]  # fmt: skip


@pytest.mark.parametrize(("text", "columns"), TABLES)
def test_untidy_tables_need_no_option(tmp_path, text, columns):
    assert repr(read(tmp_path, text)) == repr(as_rows(columns))


AMBIGUOUS = [
    ("1,2\n3,4\n", "header=False", {"header": False}, {"0": [1, 3], "1": [2, 4]}),
    ("1,2\n3,4\n", "header=True", {"header": True}, {"1": [3], "2": [4]}),
    ("# ids\n1,2\n3,4\n", r"line 2 \('1,2'\).*header=", {"header": ["a", "b"]}, AB),
    ("7,cat\n8,dog\n", "header=", {"header": ("n", "t")}, {"n": [7, 8], "t": ["cat", "dog"]}),
    ("5.1,NA\n4.9,3\n", "header=", {"header": False}, {"0": [5.1, 4.9], "1": [None, 3]}),
    ("7,-\n8,3\n", "header=", {"header": False}, {"0": [7, 8], "1": ["-", "3"]}),
    ("ham\ta\nham\tb\nham\tc\n", "header=", {"header": False}, {"0": ["ham"] * 3, "1": [*"abc"]}),
    ("ham,a\nspam,b\nham,c\n", "header=", {"header": True}, {"ham": ["spam", "ham"], "a": [*"bc"]}),
    (
        "天" * 14 + ",a\n地,b\n",
        "header=",
        {"header": False},
        {"0": ["天" * 14, "地"], "1": [*"ab"]},
    ),
    ("Ann,Rome\nBo,Oslo\n", "like those below", {"header": False}, NAMELESS),
    ("cat,chat\ndog,chien\n", "header=", {"header": True}, {"cat": ["dog"], "chat": ["chien"]}),
    ("Ann,New York\nBo,Oslo\n", "header=", {"header": True}, {"Ann": ["Bo"], "New York": ["Oslo"]}),
    ("Bo,Oslo\nAnn,New York\n", "header=", {"header": True}, {"Bo": ["Ann"], "Oslo": ["New York"]}),
    ("apple\npear\n", "header=False", {"header": False}, {"0": ["apple", "pear"]}),
    ("Go.\tVa !\nHi.\tSalut\n", "header=", {"header": True}, {"Go.": ["Hi."], "Va !": ["Salut"]}),
    ("# a,b\n1,2\n3,4\n", "skip_rows=1", {"skip_rows": 1, "header": ["a", "b"]}, AB),
    ("a;b,c\n1;2,5\n", "',' or by ';'.*sep=", {"sep": ";"}, {"a": [1], "b,c": [2.5]}),
    ("tags\nx|y\nz|w\n", "a title.*skip_rows=", {"skip_rows": 0}, {"tags": ["x|y", "z|w"]}),
    ("tags\nx|y\nz|w\n", "a title.*skip_rows=", {"skip_rows": 1}, {"x": ["z"], "y": ["w"]}),
    ("a,b\ncm,kg\n1,2\n3,4\n", "units.*skip_rows=2", {"skip_rows": 2, "header": ["a", "b"]}, AB),
    (
        "Age?,,Pets?,Cars?\nyears,months,n,m\n" + "1,2,3,4\n" * 2,
        "header=",
        {"skip_rows": 2, "header": [*"abcd"]},
        {name: [n, n] for n, name in enumerate("abcd", 1)},
    ),
]


@pytest.mark.parametrize(("text", "question", "options", "columns"), AMBIGUOUS)
def test_an_ambiguous_table_is_an_error_that_an_option_resolves(
    tmp_path, text, question, options, columns
):
    with pytest.raises(memguard.InputError, match=rf"a\.csv: .*{question}"):
        read(tmp_path, text)
    assert repr(read(tmp_path, text, **options)) == repr(as_rows(columns))
    (tmp_path / "a.csv").write_text(text * 200)
    assert largest_sample(tmp_path, tmp_path / "a.csv", None).read_text().startswith(text)


def test_a_name_that_the_function_uses_shows_the_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("fruit,colour\napple,red\n")
    with pytest.raises(memguard.InputError, match=r"\(fruit, colour\) is like those below"):
        memguard.map_to_disk(list, path, out=tmp_path / "out")
    rows = memguard.map_to_disk(lambda some: [{"v": some[0]["fruit"]}], path, out=tmp_path / "out")
    assert rows.to_list() == [{"v": "apple"}]


@pytest.mark.parametrize("first", ["name,city\nAnn,Rome\n", "Ann,Rome\nAl,Bern\n", "a,b\n1,2\n"])
def test_shards_whose_first_rows_of_words_differ_may_have_no_header(tmp_path, first):
    (tmp_path / "0.csv").write_text(first)
    (tmp_path / "1.csv").write_text("Bo,Oslo\nCy,Riga\n")
    with pytest.raises(memguard.InputError, match=r"\d\.csv: .*\d\.csv.*header=False"):
        records_of(tmp_path)
    assert len(records_of(tmp_path, header=False)) == 4
    (tmp_path / "1.csv").write_text(first)
    assert len(records_of(tmp_path)) == 2


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('a,b\n1,"oops\n2,y\n3,z\n', {"skips": True}, "a quote in row 1 "),
        ('a,b\n1,x\n2,"one\n3,"two" more\n', {}, "a quote in row 2 "),
        ('a,b\n1,x\n2,"cut sh', {}, "a quote in row 2 "),
        ('a,b\n"1","x" y\n', {}, "row 1 of .*a quote"),
        ("a,b\n1,x,y\n2,z\n3,z\n", {}, "row 1 of .*3 fields"),
        ("a,b\n1,x\n2,y\nSource: a survey\n", {}, "row 3 of .*1 field"),
        ("a,b\n1,2\n", {"header": ["x", "y"]}, "names replace.*skip_rows=1"),
        ("1,2\n", {"header": [*"xyz"]}, "2 columns"),
        ("a,b\n1,2\n", {"skip_rows": 2}, "leaves no line"),
        ("a,b\n", {"sep": "::"}, "one ASCII character"),
        ("a,b\n", {"header": 0}, "True, False or a list"),
        ("a,b\n", {"header": "ab"}, "True, False or a list"),
        ("a,b\n", {"skip_rows": -1}, "an integer of 0"),
        ("a,b\n", {"records": "row"}, "'lines', 'rows'"),
        ("a,b\n", {"records": "lines", "sep": ","}, "sep= is for tables"),
        ("1\n", {"name": "a.jsonl", "header": False}, "header= is for tables"),
        ("[1, 2]\n", {"name": "a.jsonl"}, "one record, or an array.*records='rows'"),
    ],
)
def test_what_would_lose_or_shift_values_is_refused(tmp_path, text, options, cause):
    with pytest.raises(memguard.InputError, match=cause):
        read(tmp_path, text, **options)


def test_options_overrule_the_extension(tmp_path):
    assert read(tmp_path, "a b\n1 2\n3 4\n", "a.txt", sep=" ") == as_rows(AB)
    assert read(tmp_path, "a\tb\n1\t2\n3\t4\n", "a.dat", records="rows") == as_rows(AB)
    assert read(tmp_path, '{"a": 1}\n', "a.txt", records="rows") == [{"a": 1}]
    assert read(tmp_path, "[1, 2]\n", "a.jsonl", records="rows") == [[1, 2]]
    assert read(tmp_path, "1,2\n", records="lines") == ["1,2"]
    assert read(tmp_path, "1,2\n", records="files") == [tmp_path / "a.csv"]
    assert memguard.scan(tmp_path / "a.txt", sep=" ").format == "csv"


def test_the_commands_take_the_options(tmp_path):
    import datasets

    (tmp_path / "a.txt").write_text("note\n1\t2\n3\t4\n")
    (tmp_path / "job.py").write_text("def same(rows): return rows")
    options = ["--sep", "tab", "--skip-rows", 1, "--header", "a,b"]
    outcome = run_cli("map", "job.py:same", "a.txt", "--out", "out", *options, cwd=tmp_path)
    assert outcome.status == 0, outcome.stderr
    assert datasets.load_from_disk(tmp_path / "out").to_dict() == AB
    found = run_cli("scan", "a.txt", "--no-header", "--json", cwd=tmp_path)
    assert json.loads(found.stdout)["format"] == "csv"


def test_a_sample_has_the_header_only_if_there_is_one(tmp_path):
    numbers = [500, *range(500), *range(501, 9999)]  # an extreme would be in every sample
    (path := tmp_path / "a.csv").write_text("".join(f"{n},{n}\n" for n in numbers))
    samples = [make(tmp_path, open_samples(tmp_path, path, header=h), 1) for h in (True, False)]
    assert [each.read_text().startswith("500,500\n") for each in samples] == [True, False]


def test_bad_records_fail_alone_where_they_may_be_skipped(tmp_path):
    assert read(tmp_path, '{"a": 1}\n {"a": 2}\n{"a', "a.jsonl", skips=True) == [{"a": 1}, {"a": 2}]
    assert read(tmp_path, b"caf\xc3\xa9\nx\xff\nok\n", "a.txt", skips=True) == ["café", "ok"]
    assert read(tmp_path, b"a,b\n1,2\n5,6,7\n3,4\nend\n", skips=True) == as_rows(AB)
    assert read(tmp_path, b"t\n\xc3\xa9\n\xff\n", skips=True) == [{"t": "é"}]


POLISH = "Zażółć gęślą jaźń"


@pytest.mark.parametrize(
    ("name", "text", "records"),
    [
        ("a.txt", f"x\n{POLISH}\n", ["x", POLISH]),
        ("a.csv", f"t\n{POLISH}\n", [{"t": POLISH}]),
        ("a.jsonl", f'1\n"{POLISH}"\n', [1, POLISH]),
        ("a.json", f'[1,\n"{POLISH}"]', [1, POLISH]),
    ],
)
def test_a_legacy_encoding_must_be_named_and_unicode_need_not(tmp_path, name, text, records):
    for skips in (False, True):
        with pytest.raises(memguard.InputError, match=r"not UTF-8, first on line 2.*encoding="):
            read(tmp_path, text.encode("cp1250"), name, skips=skips)
    assert records_of(tmp_path / name, encoding="cp1250") == records
    with pytest.raises(memguard.InputError, match=r"line 2 of .*not valid ascii"):
        records_of(tmp_path / name, encoding="ascii")
    for codec in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"):
        assert read(tmp_path, text.encode(codec), name) == records
    assert read(tmp_path, text.encode("utf-8-sig"), name, encoding="cp1250") == records


def test_a_sample_copies_bytes_of_any_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(f"{POLISH}\n".encode("cp1250") * 999)
    assert set(largest_sample(tmp_path, path).read_text("cp1250").splitlines()) == {POLISH}


@pytest.mark.parametrize("piece", ["x", 'a ""line""\n'])
def test_a_giant_field_is_refused_by_its_row_in_little_memory(tmp_path, piece):
    with open(tmp_path / "a.csv", "w") as file:
        file.writelines(['a,b\n1,x\n2,"', *[piece * (MIB // len(piece))] * 80, '"\n3,y\n'])
    code = """
    from memguard._corpus.options import InputOptions
    from memguard._corpus.records import open_records
    try: open_records("a.csv", InputOptions(), "").count(print)
    except memguard.InputError as error: report(text=str(error))
    """
    outcome = run_python(code, cwd=tmp_path, measure=True)
    (tmp_path / "a.csv").unlink()
    assert re.match(r"a\.csv: row 2 is longer than 64", outcome.facts["text"])
    assert outcome.peak_bytes < 128 * MIB


def test_the_csv_modules_limit_is_neither_met_nor_changed(tmp_path, monkeypatch):
    monkeypatch.delattr(csv, "field_size_limit")
    assert read(tmp_path, f'a,b\n1,"{"x" * 300_000}"\n') == [{"a": 1, "b": "x" * 300_000}]
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader(["x" * 300_000]))


def random_table(draw):
    """An id, then columns of any type. Text holds every separator, quotes and line breaks."""
    pieces = [*",;|\t\"'# \n", "\r\n", "é", "語", "😀", "word", "7"]
    makers = [
        lambda: draw.randrange(-(10**18) + 1, 10**18),
        lambda: draw.choice([None, draw.randrange(99)]),
        lambda: draw.randrange(-999, 999) + draw.choice([0.5, 0.25]),
        lambda: draw.random() < 0.5,
        lambda: "t" + "".join(draw.choices(pieces, k=draw.randrange(6))),
    ]
    columns = {f"col {n}": draw.choice(makers) for n in range(draw.randrange(1, 5))}
    count = draw.choice([1, 2, 5, 60])
    return [{"id": n} | {name: make() for name, make in columns.items()} for n in range(count)]


def as_table(rows, draw):
    sep, newline = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])
    quoting, point = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(".,")
    blank, lines = sep * (len(rows[0]) - 1), []
    for values in [rows[0], *(row.values() for row in rows)]:
        if sep == ";":
            values = [str(v).replace(".", point) if type(v) is float else v for v in values]
        csv.writer(text := io.StringIO(), delimiter=sep, quoting=quoting).writerow(values)
        lines += [text.getvalue()[:-2], *draw.choice([[]] * 6 + [[""], [blank], ["  "]])]
    above = [[], [], ["Report"], [f"My report{blank}", blank], ["# a", "# b: 1"], [f"sep={sep}"]]
    name = "a.tsv" if sep == "\t" and draw.random() < 0.5 else "a.csv"
    return name, newline.join(draw.choice(above) + lines) + draw.choice(["", newline])


def as_json(rows, draw):
    options = {"ensure_ascii": draw.random() < 0.5}
    if draw.random() < 0.5:
        return "a.json", json.dumps(rows, indent=draw.choice([None, 1]), **options)
    return "a.jsonl", draw.choice(["\n", "\r\n\r\n"]).join(json.dumps(r, **options) for r in rows)


@pytest.mark.parametrize("write", [as_table, as_json])
def test_random_tables_in_any_form_come_back_as_they_were(tmp_path, monkeypatch, write):
    for seed in range(400):
        draw = random.Random(seed)
        name, text = write(rows := random_table(draw), draw)
        codec = draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
        monkeypatch.setattr(source, "CHUNK_BYTES", draw.choice([400, 1000, MIB]))
        assert repr(read(tmp_path, text.encode(codec), name)) == repr(rows), seed
