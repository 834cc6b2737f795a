"""A checksum of all that a value holds, whatever its layout in memory."""

import hashlib
import pickle


def digest(value):
    checksum = hashlib.sha1()
    pickler = _ContentPickler(_Sink(checksum.update), protocol=5)
    pickler.fast = True  # without the memo, equal objects count the same whether shared or not
    pickler.dump(value)
    return checksum.hexdigest()


def is_data(value):
    """False for modules, functions and handles, such as a connection or a tokenizer."""
    is_known = isinstance(value, (str, bytes, bytearray, int, list, tuple, dict, set))
    return is_known or _contents_reader(value) is not None


class _Sink:
    def __init__(self, write):
        self.write = write


class _ContentPickler(pickle.Pickler):
    """Libraries' own pickles hold addresses, padding and chunk borders, which vary."""

    def reducer_override(self, value):
        read = _contents_reader(value)
        return (tuple, ([type(value).__name__, read(value)],)) if read else NotImplemented


def _numpy(array):
    cells = array.tolist() if array.dtype.kind in "OT" else array.tobytes()
    return str(array.dtype), array.shape, cells


def _pandas_column(column):
    is_arrow = getattr(column.dtype, "storage", None) == "pyarrow"
    return str(column.dtype), column.array.__arrow_array__() if is_arrow else column.to_numpy()


def _pandas_frame(frame):
    is_uniform = len(set(frame.dtypes)) == 1 and frame.dtypes.iloc[0].kind in "biuf"
    cells = frame.to_numpy() if is_uniform else [_pandas_column(c) for _, c in frame.items()]
    return frame.index, frame.columns, cells


def _arrow(array):
    array.validate(full=True)
    if hasattr(array, "value_lengths"):
        return array.value_lengths(), array.flatten()
    return str(array.type), array.to_numpy(zero_copy_only=False)


def _sparse(matrix):
    rows = matrix.tocsr().sorted_indices()
    return rows.shape, rows.indptr, rows.indices, rows.data


# By a class's library and name, so that nothing need be imported.
_READERS = {
    "numpy.ndarray": _numpy,
    "pandas.DataFrame": _pandas_frame,
    "pandas.Series": lambda series: (series.index, _pandas_column(series)),
    "pandas.RangeIndex": lambda index: (index.start, index.stop, index.step),
    "pandas.Index": _pandas_column,
    "pyarrow.Array": _arrow,
    "pyarrow.Buffer": lambda buffer: buffer.to_pybytes(),
    "pyarrow.ChunkedArray": lambda chunks: chunks.combine_chunks(),
    "pyarrow.Table": lambda table: (table.column_names, table.columns),
    "polars.DataFrame": lambda frame: frame.get_columns(),
    "polars.Series": lambda series: (series.name, str(series.dtype), series.hash().to_numpy()),
    "datasets.Dataset": lambda dataset: dataset.with_format("arrow")[:],
    "scipy.spmatrix": _sparse,
    "scipy.sparray": _sparse,
    "torch.Tensor": lambda tensor: tensor.detach().numpy(),
    "tensorflow.EagerTensor": lambda tensor: tensor.numpy(),
    "tokenizers.Encoding": lambda encoding: (encoding.ids, encoding.offsets),
    "PIL.Image": lambda image: (image.mode, image.size, image.tobytes()),
}
_READER_BY_TYPE = {}


def _contents_reader(value):
    kind = type(value)
    if kind not in _READER_BY_TYPE:
        names = (f"{str(c.__module__).partition('.')[0]}.{c.__name__}" for c in kind.__mro__)
        _READER_BY_TYPE[kind] = next((_READERS[n] for n in names if n in _READERS), None)
    return _READER_BY_TYPE[kind]
