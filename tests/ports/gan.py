"""A GAN with two optimizers, which learns a Gaussian cloud in the plane."""

import copy

from backend import torch

nn, optim = torch.nn, torch.optim

device = torch.device("cpu")
NOISE_DIM = 4
BATCH_SIZE = 64


def weights_init(m):
    if isinstance(m, nn.Linear):
        nn.init.xavier_uniform_(m.weight.data, gain=0.5)
        if m.bias is not None:
            m.bias.data.fill_(0)
    elif "BatchNorm" in m.__class__.__name__:
        m.weight.data.normal_(1.0, 0.02)
        nn.init.constant_(m.bias, 0)


def build():
    generator = nn.Sequential(
        nn.Linear(NOISE_DIM, 32, bias=False),
        nn.BatchNorm1d(32),
        nn.Tanh(),
        nn.Linear(32, 32),
        nn.ReLU(True),
        nn.Linear(32, 2),
    )
    discriminator = nn.Sequential(
        nn.Linear(2, 32),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Linear(32, 32),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Linear(32, 1),
        nn.Sigmoid(),
    )
    return nn.ModuleDict({"G": generator, "D": discriminator}).apply(weights_init).to(device)


def train(model, compile=lambda f: f, iterations=600, log_every=50):
    """Returns how far the mean of the averaged generator's samples is from the data's."""
    net_g, net_d = model["G"], model["D"]
    average_g = copy.deepcopy(net_g).eval().requires_grad_(False)
    criterion = nn.BCELoss()
    optimizer_d = optim.Adam(net_d.parameters(), lr=2e-3, betas=(0.5, 0.999))
    optimizer_g = optim.Adam(net_g.parameters(), lr=1e-3, betas=(0.5, 0.999))
    centre = torch.tensor([2.0, -1.0], device=device)
    fixed_noise = torch.randn(512, NOISE_DIM, device=device)

    @compile
    def update(real):
        # The discriminator accumulates its gradients over a real batch and a fake one.
        net_d.zero_grad()
        label = torch.full((real.size(0),), 1.0, dtype=torch.float, device=device)
        loss_real = criterion(net_d(real).view(-1), label)
        loss_real.backward()
        fake = net_g(torch.randn(real.size(0), NOISE_DIM, device=device))
        label.fill_(0.0)
        loss_fake = criterion(net_d(fake.detach()).view(-1), label)
        loss_fake.backward()
        optimizer_d.step()

        net_g.zero_grad()
        label.fill_(1.0)
        loss_g = criterion(net_d(fake).squeeze(1), label)
        loss_g.backward()
        optimizer_g.step()

        with torch.no_grad():
            for average, p in zip(average_g.parameters(), net_g.parameters(), strict=True):
                average.lerp_(p, 0.02)
            for average, b in zip(average_g.buffers(), net_g.buffers(), strict=True):
                average.copy_(b)
        return loss_real + loss_fake, loss_g

    history = []
    for i in range(iterations):
        loss_d, loss_g = update(centre + 0.5 * torch.randn(BATCH_SIZE, 2, device=device))
        if i % log_every == 0:
            samples = average_g(fixed_noise).detach().cpu()
            history.append(torch.norm(samples.mean(dim=0) - centre).item())
            print(f"[{i}] D {loss_d.item():.3f}  G {loss_g.item():.3f}  off by {history[-1]:.3f}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build())
