"""Real text that every machine has: the standard library's source, one paragraph a line."""

import argparse
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "idlelib", "pydoc_data"}


def write_text(path: Path, most_mib: float = 100) -> Path:
    """About 8 MiB, unless `most_mib` is less."""
    library = Path(sysconfig.get_path("stdlib"))
    with path.open("w", encoding="utf-8") as out:
        for source in sorted(library.rglob("*.py")):
            if out.tell() > most_mib * 2**20:
                break
            if _SKIPPED_FOLDERS.isdisjoint(source.relative_to(library).parts):
                paragraphs = source.read_text("utf-8", "replace").split("\n\n")
                out.writelines(" ".join(p.split()) + "\n" for p in paragraphs if p.strip())
    return path


@contextmanager
def example_inputs(description: str | None, budget: str) -> Iterator[tuple[Path, str, Path]]:
    """Reads an example's options. Yields its text file, its budget and a scratch folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--text", type=Path, help="your own file")
    parser.add_argument("--mib", type=float, default=8, help="of sample text, without --text")
    parser.add_argument("--budget", default=budget)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.text or write_text(Path(folder, "news.txt"), options.mib)
        yield path, options.budget, Path(folder)
