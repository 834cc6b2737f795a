"""What the benchmarks share: the tests' outside measurement, a corpus, and tables."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "examples")]

import sample_text  # noqa: E402
import support as support  # noqa: E402
import workloads as workloads  # noqa: E402

MIB = 1 << 20


def corpora(folder):
    """The files named on the command line, or else text made from the standard library."""
    named = [Path(each).resolve() for each in sys.argv[1:] if Path(each).is_file()]
    return named or [sample_text.write_text(Path(folder, "stdlib.txt"))]


def repeated(source, size_bytes, path):
    """A file of about this size, made of copies of `source`'s lines."""
    text = source.read_bytes()
    with open(path, "wb") as file:
        for start in range(0, size_bytes, len(text)):
            file.write(text[: size_bytes - start].rpartition(b"\n")[0] + b"\n")
    return path


def table(title, header, rows):
    """Prints Markdown, each row as soon as it is measured, and returns the rows."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    kept = []
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
        kept.append(row)
    return kept
