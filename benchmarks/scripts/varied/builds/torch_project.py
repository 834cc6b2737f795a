"""Embeddings projected by a small torch network in batches, and gathered in one tensor.

Inputs: embeddings.npy
Involves: batch
"""

import os

import numpy as np
import torch
from torch import nn


class Projector(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 512), nn.GELU(), nn.Linear(512, 192))

    def forward(self, x):
        return nn.functional.normalize(self.layers(x))


os.makedirs("out", exist_ok=True)
torch.manual_seed(0)
data = np.load("embeddings.npy", mmap_mode="r")
model = Projector(data.shape[1]).eval()
outputs = []
with torch.no_grad():
    for start in range(0, len(data), 8192):
        outputs.append(model(torch.tensor(data[start : start + 8192])))
torch.save(torch.cat(outputs).half(), "out/projected.pt")
