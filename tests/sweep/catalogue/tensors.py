"""torch, TensorFlow and vector indexes."""

from functools import partial

from sweep.catalogue.inputs import NUMPY
from sweep.operation import Operation

torch = partial(Operation, "torch")
tensorflow = partial(Operation, "tensorflow numpy")

TORCH = "import io, torch; torch.manual_seed(0); x = torch.rand(1500, 1500)\n"
TENSORFLOW = "import tensorflow as tf\n"
VECTORS = NUMPY + "v = rng.integers(0, 99, (40_000, 128)).astype('float32')\n"

OPERATIONS = {
    "torch_sort": torch(TORCH, "tuple(torch.cat([x[:400], x[:400]]).sort())"),
    "torch_backward": torch(
        TORCH + "w = torch.ones(1500, 1500, requires_grad=True)",
        "torch.autograd.grad(((x * w).relu() * x).sum(), w)",
    ),
    "torch_save_load": torch(
        TORCH, "torch.save([x, x + 1], file := io.BytesIO()); file.seek(0); torch.load(file)"
    ),
    "torch_lists": torch(TORCH, "torch.tensor(x[:400].tolist())"),
    "torch_pad": torch(
        TORCH + "rows = [x[n % 1500, : n % 1500 + 1] for n in range(4000)]",
        "torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)",
    ),
    "torch_unique": torch(TORCH, "(x[:500] * 9999).long().unique(return_inverse=True), x.double()"),
    "torch_convolution": torch(
        TORCH + "kernels = torch.rand(4, 1, 3, 3)",
        "torch.nn.functional.conv2d(x[None, None, :700], kernels).relu()",
    ),
    "torch_embedding": torch(
        TORCH + "ids = torch.randint(1500, (3000,))",
        "torch.nn.functional.embedding(ids, x).softmax(1) @ x[:, :64]",
    ),
    "torch_data_loader": torch(
        TORCH + "from torch.utils.data import DataLoader, TensorDataset",
        "list(DataLoader(TensorDataset(x, x, x), batch_size=100))",
    ),
    "tf_shuffle": tensorflow(
        TENSORFLOW,
        "next(iter(tf.data.Dataset.range(100_000).shuffle(100_000, 1, False).batch(999)))",
    ),
    "tf_tensors": tensorflow(
        TENSORFLOW + "ids = tf.range(20_000) % 250",
        "tf.concat([tf.one_hot(ids, 250), tf.ones((9, 250))], 0)",
    ),
    "tf_records": tensorflow(
        TENSORFLOW + "rows = [b'%07d ' % n * 12_000 for n in range(200)]",
        """
        with tf.io.TFRecordWriter('rows') as writer:
            for row in rows: writer.write(row)
        next(iter(tf.data.TFRecordDataset('rows').batch(200))).numpy()
        """,
    ),
    "faiss_flat": Operation(
        "faiss numpy",
        VECTORS + "import faiss",
        """
        index = faiss.IndexFlatIP(128)
        for start in range(0, len(v), 5000): index.add(v[start : start + 5000])
        index.search(v[:9], 5)[0], faiss.serialize_index(index)
        """,
    ),
    "faiss_with_ids": Operation(
        "faiss numpy",
        VECTORS + "import faiss; index = None",
        """
        global index
        index = faiss.index_factory(128, 'IDMap,Flat')
        for ids in np.array_split(np.arange(len(v)), 9): index.add_with_ids(v[ids], ids)
        index.search(v[:9], 5)
        """,
        earlier="v, not index or index.ntotal == index.id_map.size() == index.index.ntotal",
    ),
    "faiss_inverted": Operation(
        "faiss numpy",
        VECTORS + "import faiss",
        """
        index = faiss.index_factory(128, 'IVF8,Flat')
        index.train(v[:999]); index.add(v)
        index.search(v[:9], 5)
        """,
    ),
    "usearch": Operation(
        "usearch numpy",
        NUMPY + "from usearch.index import Index; v = rng.random((400, 8192), dtype='float32')",
        """
        index = Index(ndim=8192, dtype='f32', connectivity=2, expansion_add=2)
        index.add(np.arange(len(v)), v, threads=1)
        index.get(np.arange(len(v)))
        """,
    ),
}
