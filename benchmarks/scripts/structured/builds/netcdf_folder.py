"""Joins a folder of netCDF files, and takes anomalies.

Inputs: climate
"""

from pathlib import Path

import netCDF4
import numpy as np

parts = [netCDF4.Dataset(path)["t2m"][:].data for path in sorted(Path("climate").glob("*.nc"))]
grid = np.concatenate(parts).astype(np.float64)
anomalies = grid - grid.mean(0)
