import torch

layer = torch.nn.Linear(64, 2048)
features = []
with torch.no_grad():
    for _ in range(100):
        batch = torch.randn(512, 64)
        features.append(layer(batch))  # TOP
