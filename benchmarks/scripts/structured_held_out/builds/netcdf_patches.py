"""Cuts one netCDF file into patches.

Inputs: ocean.nc
"""

import netCDF4
import numpy as np

with netCDF4.Dataset("ocean.nc") as file:
    fields = np.stack([file[name][:].filled(0) for name in ("salt", "heat")], axis=1)
patches = np.stack([fields[..., y : y + 32, :32] for y in range(0, 33, 4)], axis=1)
