"""Runs the tour notebook to refresh its outputs, and draws some cells as the README's picture.

`make tour` runs this. It needs Chromium on PATH.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import nbclient
import nbconvert
import nbformat
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parent.parent
TOUR = ROOT / "examples" / "tour.ipynb"

notebook = nbformat.read(TOUR, as_version=4)
resources = {"metadata": {"path": TOUR.parent}}
with tempfile.TemporaryDirectory() as state:
    os.environ["XDG_STATE_HOME"] = state  # or the first cell reports your last crash
    nbclient.NotebookClient(notebook, record_timing=False, resources=resources).execute()
for cell in notebook.cells:
    if "outputs" in cell:  # a progress bar that has been cleared leaves an empty one
        cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
nbformat.write(notebook, TOUR)

notebook.cells = [cell for cell in notebook.cells if "picture" in cell.metadata.get("tags", [])]
# The page needs none of the scripts that it would otherwise download.
exporter = nbconvert.HTMLExporter(mathjax_url="", require_js_url="", mermaid_js_url="")
with tempfile.TemporaryDirectory() as folder:
    page, screenshot = Path(folder, "tour.html"), Path(folder, "tour.png")
    page.write_text(exporter.from_notebook_node(notebook)[0], "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--disable-component-update", "--hide-scrollbars", "--window-size=1000,3000"]
    flags += [f"--user-data-dir={folder}/profile", f"--screenshot={screenshot}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    picture = Image.open(screenshot).convert("RGB")
picture = ImageOps.expand(picture.crop(ImageOps.invert(picture).getbbox()), 8, "white")
picture.save(ROOT / "docs" / "notebook.png", optimize=True)
