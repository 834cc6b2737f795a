"""Builds the C core. It is optional: without a compiler the install still succeeds."""

import sys
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("memguard/_native")

core = Extension(
    "memguard._core",
    sources=sorted(path.as_posix() for path in NATIVE.glob("*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.glob("*.h")),
    extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
    libraries=["dl", "pthread"],
    optional=True,
)

setup(ext_modules=[core] if sys.platform == "linux" else [])
