"""Builds the C libraries. They are optional, so that an install without a compiler succeeds.

A wheel that others will install must have them: MEMGUARD_REQUIRE_CORE=1 makes a failure fatal.
"""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("memguard/_native")
IS_OPTIONAL = os.environ.get("MEMGUARD_REQUIRE_CORE") != "1"
# With -fexceptions, a hook cleans up when a C++ library throws through it.
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden", "-fexceptions"]

core = Extension(
    "memguard._core",
    sources=sorted(path.as_posix() for path in NATIVE.glob("*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
    extra_compile_args=FLAGS,
    libraries=["dl", "pthread"],
    optional=IS_OPTIONAL,
)

# No Python module: it is loaded with ctypes, and preloaded into other programs.
spill = Extension(
    "memguard._spill.libspill",
    sources=sorted(path.as_posix() for path in NATIVE.glob("spill/*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.glob("spill/*.h")),
    # Its longjmp stays on one stack, which the fortified one cannot always tell.
    extra_compile_args=[*FLAGS, "-U_FORTIFY_SOURCE"],
    extra_link_args=["-Wl,-z,now,-z,nodelete"],
    libraries=["dl", "pthread"],
    optional=IS_OPTIONAL,
)

setup(ext_modules=[core, spill] if sys.platform == "linux" else [])
