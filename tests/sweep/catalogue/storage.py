"""Stores of arrays and records on disk."""

from sweep.catalogue.inputs import MATRIX
from sweep.operation import Operation

LMDB = """
import lmdb
db, rows = lmdb.open('db', map_size=2**30, sync=False), [b'%07d ' % n * 250 for n in range(8000)]
with db.begin(write=True) as change: change.put(b'earlier', b'data')
"""

OPERATIONS = {
    "h5py_arrays": Operation(
        "h5py numpy",
        MATRIX + "import h5py",
        """
        with h5py.File(file := io.BytesIO(), 'w') as out:
            out.create_dataset('m', data=m, chunks=True)
        with h5py.File(file) as store: read = store['m'][:]
        read
        """,
    ),
    "h5py_own_file": Operation(
        "h5py numpy",
        MATRIX
        + """import h5py
class Counting(io.BytesIO):
    size = 0
    def write(self, data):
        self.size += len(data)
        return super().write(data)
""",
        """
        with h5py.File(file := Counting(), 'w') as out:
            for n in range(20): out.create_dataset(str(n), data=m.ravel()[:300_000], chunks=(4000,))
        with h5py.File(file) as store: read = store['19'][:]
        read
        """,
    ),
    "h5py_strings": Operation(
        "h5py numpy",
        "import h5py; texts = [f'word {n} ' * 40 for n in range(30_000)]",
        """
        with h5py.File('t.h5', 'w') as out: out['t'] = texts
        with h5py.File('t.h5') as store: read = store['t'][:]
        read
        """,
    ),
    "zarr": Operation(
        "zarr numpy",
        MATRIX + "import zarr",
        "z = zarr.zeros(shape=m.shape, chunks=(500, 1500), dtype='f8'); z[:] = m; z[:], z[:]",
    ),
    "safetensors": Operation(
        "safetensors numpy",
        MATRIX + "from safetensors.numpy import load, save",
        "load(save({'m': m}))",
    ),
    "safetensors_file": Operation(
        "safetensors numpy",
        MATRIX + "from safetensors.numpy import load_file, save_file",
        "save_file({'m': m}, 'm'); load_file('m')",
    ),
    "lmdb": Operation(
        "lmdb",
        LMDB,
        """
        with db.begin(write=True) as change:
            for row in rows: change.put(row[:7], row)
        with db.begin() as view: read = list(view.cursor())
        read
        """,
        earlier="rows, db.begin().get(b'earlier')",
    ),
}
