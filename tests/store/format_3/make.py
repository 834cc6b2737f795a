"""Wrote the folders beside it, with release 0.2.0 and Python 3.11. The builds are format 2's."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from store.format_2.make import BUILDS, build

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for state in ("finished", "unfinished"):
            for name in BUILDS:
                shutil.rmtree(out := HERE / f"{state}_{name}", ignore_errors=True)
                with suppress(KeyboardInterrupt):
                    build(name, out)
            # A real file named `stop` would count as part of the function.
            os.path.exists = lambda path, exists=os.path.exists: path == "stop" or exists(path)
