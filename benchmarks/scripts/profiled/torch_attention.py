import torch

queries = torch.randn(8, 3600, 32)
scores = queries @ queries.transpose(1, 2)  # TOP
best = scores.amax(dim=2)
