"""Starts a trial's hooks, and then the sitecustomize that this file hides, if there is one."""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    if plan_text := os.environ.get("MEMGUARD_TRIAL"):
        plan = json.loads(plan_text)
        importlib.import_module("_memguard_notes").start(plan)
        if plan["overlay"]:
            importlib.import_module("_memguard_writes").protect(plan["overlay"], plan["writable"])
    others = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_start()
