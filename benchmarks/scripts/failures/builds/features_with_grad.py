"""Features are extracted without torch.no_grad."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 8))
features = []
for _ in range(130):
    features.append(model(torch.randn(256, 64)))
print(round(torch.cat(features).abs().mean().item(), 4))
