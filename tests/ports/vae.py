"""A variational autoencoder of small images of bars, fed by a DataLoader."""

import numpy as np
from backend import torch

nn, optim, F = torch.nn, torch.optim, torch.nn.functional
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset

device = torch.device("cpu")


class VAE(nn.Module):
    def __init__(self, latent_dim=8):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, kernel_size=4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(8 * 4 * 4, 2 * latent_dim),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_dim, 8 * 4 * 4),
            nn.ReLU(True),
            nn.Unflatten(1, (8, 4, 4)),
            nn.ConvTranspose2d(8, 1, 4, 2, 1),
        )

    def reparameterize(self, mu, logvar):
        if not self.training:
            return mu
        std = logvar.mul(0.5).exp_()
        return mu + std * torch.randn_like(std)

    def forward(self, x):
        mu, logvar = self.encoder(x).chunk(2, dim=1)
        z = self.reparameterize(mu, logvar)
        return torch.sigmoid(self.decoder(z)), mu, logvar


def build():
    return VAE().to(device)


def make_dataset(count=500):
    labels = np.random.default_rng(0).integers(8, size=count)
    images = torch.zeros(count, 1, 8, 8)
    for i, label in enumerate(labels):
        if label < 4:
            images[i, 0, 2 * label : 2 * label + 2, :] = 1.0
        else:
            images[i, 0, :, 2 * label - 8 : 2 * label - 6] = 1.0
    return TensorDataset(images, torch.from_numpy(labels))


def train(model, compile=lambda f: f, epochs=10, shuffle=True):
    """Returns each epoch's negative ELBO for an image."""
    loader = DataLoader(make_dataset(), batch_size=32, shuffle=shuffle, num_workers=0)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)

    @compile
    def update(x, beta):
        optimizer.zero_grad()
        reconstruction, mu, logvar = model(x)
        error = F.binary_cross_entropy(
            reconstruction.view(x.size(0), -1), x.view(-1, 64), reduction="sum"
        )
        kl = 0.5 * torch.sum(mu.pow(2) + logvar.exp() - logvar - 1)
        loss = (error + beta * kl) / x.shape[0]
        loss.backward()
        optimizer.step()
        return {"reconstruction": error.detach(), "kl": kl.detach()}

    history = []
    for epoch in range(1, epochs + 1):
        model.train()
        running = 0.0
        for data, _ in loader:
            losses = update(data.to(device, non_blocking=True), beta=min(1.0, epoch / 5))
            running += losses["reconstruction"].item() + losses["kl"].item()
        history.append(running / len(loader.dataset))

        model.eval()
        with torch.no_grad():
            images, _ = next(iter(loader))
            correct = (model(images)[0] > 0.5).float().eq(images).float().mean()
        print(f"epoch {epoch}: loss {history[-1]:.3f}, pixels right {correct:.1%}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build())
