"""Starts a trial's hooks, and then the sitecustomize that this file hides, if there is one."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path.append(os.path.join(os.path.dirname(here), "tracer"))
    # Measure before importing the hooks, whose memory is not the build's.
    launch_bytes = __import__("_memguard_status").memory().get("used")
    sys.path.pop()

    import importlib.machinery
    import importlib.util
    import json

    plan = json.loads(os.environ.get("MEMGUARD_TRIAL") or "{}")
    if plan:
        importlib.import_module("_memguard_events").start(plan, launch_bytes)
    others = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    if plan and not plan["is_whole"]:
        # A Python that the build starts has no steps: it is part of its parent's current one.
        importlib.import_module("_memguard_steps").start(has_steps=not plan.get("is_helper"))
    elif plan and not plan.get("is_helper"):
        importlib.import_module("_memguard_lines").start()


_start()
