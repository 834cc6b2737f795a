import torch

model = torch.nn.Sequential(*(torch.nn.Linear(1500, 1500) for _ in range(10)))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(12):
    model(torch.randn(32, 1500)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
