import torch
import transformers

model = transformers.GPT2Model(transformers.GPT2Config(n_layer=4))
with torch.no_grad():
    model(torch.zeros((1, 64), dtype=torch.long))
