"""Scales a sparse matrix that is stored in HDF5, and makes it dense.

Inputs: counts.h5
"""

import h5py
import scipy.sparse

with h5py.File("counts.h5") as file:
    parts = tuple(file["X"][name][:] for name in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_matrix(parts, shape=tuple(file["X"].attrs["shape"]))
dense = matrix.log1p().toarray()
