import numpy as np
from safetensors.numpy import load_file, save_file

save_file({f"layer{n}": np.ones(4 << 20, "f4") for n in range(16)}, "model.safetensors")
models = [load_file("model.safetensors") for _ in range(2)]
for _ in range(10):
    sum(weights.sum() for weights in models[0].values())
