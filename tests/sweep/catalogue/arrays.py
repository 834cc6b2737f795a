"""NumPy, SciPy and scikit-learn."""

from functools import partial

from sweep.catalogue.inputs import INTEGERS, LINES, MATRIX, NUMPY, WORDS
from sweep.operation import Operation

numpy = partial(Operation, "numpy")
scipy = partial(Operation, "scipy numpy")
sklearn = partial(Operation, "sklearn scipy numpy")

OPERATIONS = {
    "numpy_sort": numpy(INTEGERS, "np.argsort(a, kind='stable'), np.sort(a), np.partition(a, 9)"),
    "numpy_lexsort": numpy(
        INTEGERS, "np.lexsort((a.astype('u2'), a.astype('u1')))[a], a[::-1] + 1"
    ),
    "numpy_unique": numpy(INTEGERS, "np.unique(a, return_inverse=True, return_counts=True)"),
    "numpy_unique_hashed": numpy(INTEGERS, "np.unique(a[:200_000]), np.isin(a, a[:999]), a * 2"),
    "numpy_matmul": numpy(MATRIX, "(m * 1.0) @ m.T[:, :300]"),
    "numpy_einsum": numpy(MATRIX, "np.einsum('ij,kj->ikj', m[:50], m[:50]).cumsum(axis=1)"),
    "numpy_tolist": numpy(INTEGERS, "np.concatenate([a, a])[::4].tolist()"),
    "numpy_from_lists": numpy(
        NUMPY + "rows = [list(range(n, n + 100)) for n in range(10_000)]",
        "np.array(rows), np.fromiter((n for row in rows for n in row), float), np.stack(rows)",
    ),
    "numpy_indexing": numpy(
        INTEGERS, "a[a], a[a % 2 == 0], np.where(a > 9, a, 0), np.bincount(a), np.pad(a, 9)"
    ),
    "numpy_strings": numpy(
        NUMPY + WORDS + "s = np.array(words[:150_000])",
        "np.char.add(np.char.zfill(s, 20), s), s.astype('S9')",
    ),
    "numpy_string_dtype": numpy(
        NUMPY + WORDS + "s = np.array(words[:100_000], dtype=np.dtypes.StringDType())",
        "long = np.strings.multiply(s, 12); np.sort(long + s), long.astype(object)",
        least={"numpy": (2, 0)},
    ),
    "numpy_objects": numpy(INTEGERS, "o = a[:300_000].astype(object); o * o + 1, np.repeat(o, 2)"),
    "numpy_strided_sorts": numpy(
        INTEGERS + "b = a[::-2]",
        "b.argsort(), b.argpartition(9)[9:10].size, np.lexsort([b, b]), a.copy()[::-1].sort()",
    ),
    "numpy_records": numpy(
        INTEGERS, "r = np.rec.fromarrays([a, a / 2]); np.concatenate([r, r[::-1]])"
    ),
    "numpy_fft": numpy(
        MATRIX, "np.fft.irfft(np.fft.rfft(m[:700])), np.fft.fft(m.ravel()[:99_991])"
    ),
    "numpy_linalg": numpy(
        NUMPY + "m = rng.random((40_000, 6, 6))",
        "np.linalg.inv(m), np.linalg.qr(m.reshape(-1, 24)[:20_000])[1]",
    ),
    "numpy_random": numpy(
        NUMPY, "r = np.random.default_rng(1); r.permutation(10**6), r.normal(size=2 * 10**6)"
    ),
    "numpy_loadtxt": numpy(
        NUMPY + "text = '1,2,3,4,5,6,7,8\\n' * 120_000",
        "np.loadtxt(io.StringIO(text), delimiter=',')",
    ),
    "numpy_save_load": numpy(
        MATRIX,
        """
        np.save('m.npy', m); np.savez(file := io.BytesIO(), m=m[:700]); file.seek(0)
        np.load('m.npy'), np.load(file)['m']
        """,
    ),
    "scipy_sparse": scipy(
        INTEGERS + "import scipy.sparse as sp",
        "sp.coo_matrix((a, (a % 999, a // 999))).tocsr().T.tocsr()",
    ),
    "scipy_signal": scipy(
        MATRIX + "from scipy import ndimage, signal",
        "signal.fftconvolve(m[:600], m[:9, :9]), ndimage.uniform_filter(m[:600])",
    ),
    "scipy_neighbours": scipy(
        NUMPY + "from scipy import spatial; p = rng.random((150_000, 3))",
        "spatial.cKDTree(p).query(p[:999], 5), spatial.distance.pdist(p[:2200])",
    ),
    "sklearn_counts": sklearn(
        LINES + "from sklearn.feature_extraction.text import CountVectorizer",
        "CountVectorizer(ngram_range=(1, 3)).fit_transform(lines[:1200])",
    ),
    "sklearn_preprocess": sklearn(
        INTEGERS + "from sklearn import preprocessing as p; x = a[:30_000, None] % 80",
        "p.StandardScaler().fit_transform(p.OneHotEncoder().fit_transform(x).toarray())",
    ),
}
