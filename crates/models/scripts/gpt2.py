"""Writes a tiny GPT-2, and the losses that `gral-models train` must follow, from transformers and PyTorch in f32."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from training import philox_uniform

DATA = Path(__file__).parent.parent / "tests" / "data"
STEPS = 20
LONG = (1 << 64) - 1


def draw(number: int, limit: int) -> int:
    """SplitMix64 from a seed of 0, by which the program chooses where a sequence starts."""
    bits = (number + 1) * 0x9E3779B97F4A7C15 & LONG
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * factor & LONG
    return bits % limit


class Dropout(torch.nn.Module):
    """With the program's masks."""

    def __init__(self, rate: float, number: int) -> None:
        super().__init__()
        self.rate, self.number, self.step = rate, number, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.step += 1
        uniform = philox_uniform(0, 0, self.step << 32 | self.number, x.numel()).reshape(x.shape)
        return x * (uniform >= self.rate) / (1 - self.rate)


def losses(name: str, batch: int, length: int, learning_rate: float, weight_decay: float) -> list[float]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_pdrop=0.0).train()
    model.transformer.drop = Dropout(model.config.embd_pdrop, 0)
    for index, layer in enumerate(model.transformer.h):
        layer.attn.resid_dropout = Dropout(model.config.resid_pdrop, 2 * index + 1)
        layer.mlp.dropout = Dropout(model.config.resid_pdrop, 2 * index + 2)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokens = torch.tensor(tokenizer((DATA / "training.txt").read_text(encoding="utf-8")).input_ids)
    groups = [
        {"params": [each for each in model.parameters() if each.dim() == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, weight_decay))
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / STEPS)
    curve = []
    for step in range(STEPS):
        starts = [draw(step * batch + place, len(tokens) - length) for place in range(batch)]
        windows = torch.stack([tokens[start : start + length + 1] for start in starts])
        loss = torch.nn.functional.cross_entropy(model(windows[:, :-1]).logits.flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        curve.append(round(loss.item(), 5))
    return curve


def write_tiny(folder: Path) -> None:
    """Its tokens are the bytes, and one that ends a text."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 257, "n_positions": 48, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, embd_pdrop=0.05, resid_pdrop=0.1, bos_token_id=256, eos_token_id=256)
    model: Any = transformers.GPT2LMHeadModel(config)
    # Biases of 0 and norms of 1 would hide a mix-up of them, and small weights a wrong slope.
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.half().save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.ByteLevelBPETokenizer({letter: id for id, letter in enumerate(alphabet)}, [])
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    write_tiny(DATA / "tiny-gpt2")
    curves = {
        "tiny": losses(str(DATA / "tiny-gpt2"), batch=4, length=40, learning_rate=0.01, weight_decay=0.5),
        "small": losses("openai-community/gpt2", batch=1, length=16, learning_rate=1e-4, weight_decay=0.01),
    }
    (DATA / "gpt2.json").write_text(json.dumps(curves) + "\n")
