"""Notes a tested version in the list of callers that the gate may refuse."""

import json
from pathlib import Path

import memguard

CALLERS = Path(memguard.__file__).parent / "_guard" / "callers.json"


def record(library, version, results, path=CALLERS):
    """Adds the version if the results prove it safe. Returns what was done, in words."""
    listing = json.loads(path.read_text("utf-8"))
    if library not in listing["callers"]:
        return f"The gate does not refuse {library}, so there is no version to record."
    if any(result.is_failure for result in results):
        raise ValueError("the sweep was not clean")
    entry, text = listing["callers"][library], ".".join(map(str, version))
    for mode in ["budgets"] if entry.get("parts") == [] else ["budgets", "nth"]:
        if not any(result.stop_count for result in results if result.mode == mode):
            raise ValueError(f"nothing was stopped in mode {mode!r}")
    entry["tested"] = sorted({*entry["tested"], text}, key=lambda v: [*map(int, v.split("."))])
    path.write_text(json.dumps(listing, indent=2) + "\n", "utf-8")
    return f"{library} {text} is recorded as tested in {path}."
