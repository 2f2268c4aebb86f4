"""A small character-level GPT, with tied embeddings, gradient accumulation and top-k sampling."""

import math
from dataclasses import dataclass

from backend import torch

nn, F = torch.nn, torch.nn.functional

device = "cpu"
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEXT = " ".join(WORDS * 20)
CHARS = sorted(set(TEXT))


@dataclass
class Config:
    vocab_size: int = len(CHARS)
    context: int = 16
    layers: int = 2
    heads: int = 2
    width: int = 32
    dropout: float = 0.05


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=False)
        self.out = nn.Linear(config.width, config.width)
        self.dropout = nn.Dropout(config.dropout)
        mask = torch.tril(torch.ones(config.context, config.context))
        self.register_buffer("mask", mask[None, None], persistent=False)

    def forward(self, x):
        B, T, C = x.size()
        q, k, v = (
            part.view(B, T, self.heads, -1).transpose(1, 2) for part in self.qkv(x).split(C, dim=2)
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.mask[:, :, :T, :T] == 0, float("-inf"))
        y = self.dropout(F.softmax(scores, dim=-1)) @ v
        return self.out(y.transpose(1, 2).contiguous().view(B, T, C))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.attention = Attention(config)
        self.mlp = nn.Sequential(
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * config.width, config.width),
            nn.Dropout(config.dropout),
        )

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocab_size, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.ModuleList([Block(config) for _ in range(config.layers)])
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocab_size, bias=False)
        self.head.weight = self.tokens.weight
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, mean=0.0, std=0.05)

    def forward(self, idx, targets=None):
        positions = torch.arange(0, idx.shape[1], dtype=torch.long, device=idx.device)
        x = self.tokens(idx) + self.positions(positions)
        for block in self.blocks:
            x = block(x)
        if targets is None:
            return self.head(self.norm(x[:, [-1], :])), None
        logits = self.head(self.norm(x))
        loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
        return logits, loss


def encode(text):
    return torch.tensor([CHARS.index(c) for c in text], dtype=torch.long, device=device)


@torch.no_grad()
def generate(model, prompt, length, temperature=0.5, top_k=3):
    model.eval()
    idx = encode(prompt)[None, ...]
    for _ in range(length):
        logits, _ = model(idx[:, -model.config.context :])
        logits = logits[:, -1, :] / temperature
        best, _ = torch.topk(logits, top_k)
        logits[logits < best[:, [-1]]] = -float("inf")
        choice = torch.multinomial(logits.softmax(dim=-1), num_samples=1)
        idx = torch.cat((idx, choice), dim=1)
    model.train()
    return "".join(CHARS[i] for i in idx[0].tolist())


def build(**settings):
    return GPT(Config(**settings)).to(device)


def train(model, compile=lambda f: f, steps=120, log_every=10):
    """Returns the loss at every `log_every` steps."""
    data, context = encode(TEXT), model.config.context
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, (1 + math.cos(math.pi * step / steps)) / 2)
    )

    def get_batch():
        starts = torch.randint(len(data) - context, (8,))
        windows = torch.stack([data[i : i + context + 1] for i in starts])
        return windows[:, :-1].contiguous(), windows[:, 1:].contiguous()

    @compile
    def update(micro_batches):
        total = 0.0
        for x, y in micro_batches:
            _, loss = model(x, y)
            loss = loss / len(micro_batches)
            loss.backward()
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        return total, norm

    history = []
    for step in range(steps):
        loss, norm = update([get_batch() for _ in range(2)])
        scheduler.step()
        if step % log_every == 0:
            history.append(loss.item())
            rate = scheduler.get_last_lr()[0]
            print(f"step {step}: loss {loss:.4f}, gradient norm {norm:.2f}, lr {rate:.1e}")
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    gpt = build()
    train(gpt)
    print(generate(gpt, "one two ", 60))
