"""A regression under Lightning or Accelerate. It knows nothing of nullarm."""

import lightning
import torch
from accelerate import Accelerator
from torch import nn


class Regression(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.body, self.head = lr, nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(x).tanh())

    def training_step(self, batch):
        x, y = batch
        return nn.functional.mse_loss(self.head(self.body(x).tanh()), y)

    def validation_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.lr)


def main(run):
    s = run.settings
    x = torch.randn(48, 8, generator=torch.Generator().manual_seed(0))
    rows = torch.utils.data.TensorDataset(x, x[:, :1].sin())
    torch.manual_seed(run.seed)
    model = Regression(s.get("lr", 0.01))
    loader = torch.utils.data.DataLoader(rows, s.get("batch_size", 8), shuffle=True)
    epochs, accum, mixed = s.get("epochs", 2), s.get("accum", 1), s.get("precision") == "bf16"
    if s["framework"] == "lightning":
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        precision = "bf16-mixed" if mixed else "32-true"
        trainer = lightning.Trainer(
            max_epochs=epochs, accumulate_grad_batches=accum, precision=precision, **quiet
        )
        trainer.fit(model, loader, torch.utils.data.DataLoader(rows, 16))
    else:
        accelerator = Accelerator(
            gradient_accumulation_steps=accum, mixed_precision="bf16" if mixed else "no"
        )
        model, optimizer, loader = accelerator.prepare(model, model.configure_optimizers(), loader)
        for _ in range(epochs):
            for inputs, targets in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(nn.functional.mse_loss(model(inputs), targets))
                    optimizer.step()
                    optimizer.zero_grad()
    return {"loss": nn.functional.mse_loss(model(x), rows.tensors[1]).item()}
