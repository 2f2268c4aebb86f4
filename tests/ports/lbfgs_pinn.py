"""A physics-informed network for the heat equation, trained by L-BFGS in float64."""

from collections import OrderedDict

import numpy as np
from backend import torch

nn = torch.nn

device = torch.device("cpu")
DIFFUSIVITY = 0.1


def exact(x, t):
    return torch.sin(np.pi * x) * torch.exp(-DIFFUSIVITY * np.pi**2 * t)


def derivative(y, x):
    return torch.autograd.grad(
        y, x, grad_outputs=torch.ones_like(y), retain_graph=True, create_graph=True
    )[0]


class PINN(nn.Module):
    def __init__(self, sizes=(2, 16, 16, 1)):
        super().__init__()
        layers = OrderedDict()
        for i in range(len(sizes) - 1):
            layers[f"linear{i}"] = nn.Linear(sizes[i], sizes[i + 1])
            nn.init.xavier_normal_(layers[f"linear{i}"].weight)
            if i < len(sizes) - 2:
                layers[f"tanh{i}"] = nn.Tanh()
        self.layers = nn.Sequential(layers)

    def forward(self, x, t):
        return self.layers(torch.cat([x, t], dim=1))

    def residual(self, x, t):
        u = self(x, t)
        return derivative(u, t) - DIFFUSIVITY * derivative(derivative(u, x), x)


def build():
    return PINN().double().to(device)


def train(model, compile=lambda f: f, rounds=6):
    """Returns the relative L2 error before training and after each round of 20 iterations."""
    points = np.random.default_rng(0).random((200, 2))
    x_f = torch.tensor(points[:, 0:1], requires_grad=True).to(device)
    t_f = torch.tensor(points[:, 1:2], requires_grad=True).to(device)

    line = torch.linspace(0, 1, 21, dtype=torch.float64)
    x, t = (axis.reshape(-1, 1) for axis in torch.meshgrid(line, line, indexing="ij"))
    on_edge = ((x == 0) | (x == 1) | (t == 0)).squeeze()
    x_b, t_b = x[on_edge], t[on_edge]
    u_b = exact(x_b, t_b)

    mse = nn.MSELoss()
    optimizer = torch.optim.LBFGS(
        model.parameters(),
        lr=1.0,
        max_iter=20,
        history_size=50,
        tolerance_grad=1e-9,
        tolerance_change=np.finfo(float).eps,
        line_search_fn="strong_wolfe",
    )

    @compile
    def closure():
        optimizer.zero_grad()
        loss = mse(model(x_b, t_b), u_b) + torch.mean(model.residual(x_f, t_f) ** 2)
        loss.backward()
        return loss

    def error():
        u, truth = model(x, t).detach().cpu().numpy(), exact(x, t).numpy()
        return np.linalg.norm(u - truth) / np.linalg.norm(truth)

    history = [error()]
    for i in range(rounds):
        loss = optimizer.step(closure)
        history.append(error())
        print(f"round {i}: loss {loss.item():.3e}, error {history[-1]:.3e}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    train(build())
