"""A classifier in a hand-written loop. It knows nothing of nullarm."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def batches(x, y, s):
    size = s.get("batch_size", 8)
    if s.get("source") == "loader":
        pairs = torch.utils.data.TensorDataset(x, y)
        yield from torch.utils.data.DataLoader(pairs, size, shuffle=True, drop_last=s.get("drop_last", False))
    elif s.get("source") == "fixed":
        yield from zip(x.split(size), y.split(size), strict=True)
    elif s.get("source") == "draws":
        for _ in range(6):
            rows = torch.randint(len(x), (size,))
            yield x[rows], y[rows]
    else:
        yield from ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(size))


def main(run):
    s = run.settings
    lr, epochs, dtype = s.get("lr", 0.01), s.get("epochs", 3), getattr(torch, s.get("dtype", "float32"))
    source = torch.Generator().manual_seed(0)
    x = torch.randn(s.get("rows", 64), 8, generator=source).to(dtype)
    y = (x[:, 0] > 0).long() + (x[:, 1] > 0).long()
    torch.manual_seed(run.seed)
    width = s.get("hidden", 16)
    model = nn.Sequential(
        nn.Linear(8, width), nn.ReLU(), nn.Dropout(s.get("dropout", 0)), nn.Linear(width, 3)
    )
    model.to(dtype)
    kind = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[s.get("optimizer", "adamw")]
    optimizer = kind(model.parameters(), lr=lr)
    total = epochs * math.ceil(len(x) / s.get("batch_size", 8))
    scheduler = None
    if s.get("schedule") == "cosine":
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total)
    step = 0
    for _epoch in range(epochs):
        model.train()
        for inputs, targets in batches(x, y, s):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs), targets)
            loss.backward()
            optimizer.step()
            step += 1
            if scheduler:
                scheduler.step()
        model.eval()
        with torch.no_grad():
            result = F.cross_entropy(model(x), y).item()
    return {"loss": result}
