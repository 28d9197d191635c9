"""Writes the answers that the tests compare with, from PyTorch in f32 on the CPU.

usage: references.py GGUF_FOLDER      the folder that holds smollm2-q8_0.gguf and smollm2-q4_k_m.gguf

Needs torch, transformers, timm, pillow and gguf. CONTRIBUTING.md says how the two GGUF files are made.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import timm
import torch
import transformers
from PIL import Image

DATA = Path(__file__).parent.parent / "tests" / "data"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# Each is (text, raw, how many tokens at most).
PROMPTS = [
    ("What is the capital of France?", False, 24),
    ("Write a Rust function that adds two numbers.", False, 24),
    ("In 1969, 3 astronauts", True, 24),
    ("Un café, s'il vous plaît ☕ —", True, 16),
]
TEXTS = [
    "A cat sleeps on the windowsill.",
    "Hi",
    "",
    "Die Straße führt über 3 Brücken nach Zürich, and then the road winds down to the lake's far shore.",
    "word " * 300,
]
PATTERN_SIZES = [(1, 1), (3, 2), (235, 235), (640, 427), (301, 903), (9, 400)]
# A prime, so that a sample of every STRIDE-th value reaches every row, column and channel.
STRIDE = 97


def rounded(values: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in values.flatten().tolist()]


def write(name: str, value: Any) -> None:
    (DATA / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def load_dequantized(model: Any, path: Path) -> None:
    """Replaces the model's weights with the file's."""
    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, parameter in model.named_parameters():
        tensor = tensors[names.get_name(name, try_suffixes=(".weight",))]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:
            # GGUF puts the two rows of each rotary pair next to each other.
            values = values.reshape(-1, config.head_dim // 2, 2, config.hidden_size).transpose(1, 2)
        parameter.copy_(values.reshape(parameter.shape))


def smollm2(gguf_folder: Path) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    cases = []
    for prompt, raw, limit in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        text = prompt if raw else tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        ids = tokenizer(text, add_special_tokens=raw).input_ids
        tokens = model.generate(torch.tensor([ids]), max_new_tokens=limit, do_sample=False)[0, len(ids) :].tolist()
        answer = tokenizer.decode(tokens, skip_special_tokens=True)
        cases.append({"prompt": prompt, "raw": raw, "limit": limit, "ids": ids, "tokens": tokens, "text": answer})

    def sampled_logits() -> list[float]:
        return rounded(model(torch.tensor([cases[0]["ids"]])).logits[0, -1, ::STRIDE])

    logits = {"f32": sampled_logits()}
    for kind in ("q8_0", "q4_k_m"):
        load_dequantized(model, gguf_folder / f"smollm2-{kind}.gguf")
        logits[kind] = sampled_logits()
    write("smollm2.json", {"cases": cases, "stride": STRIDE, "logits": logits})


def tiny_llama() -> None:
    """What SmolLM2 lacks: shards, an untied head, Llama 3's rope, and heads that do not add up to the width."""
    torch.manual_seed(0)
    rope = {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    rest = {"max_position_embeddings": 128, "initializer_range": 0.25, "eos_token_id": None, "bos_token_id": None}
    model: Any = transformers.LlamaForCausalLM(
        transformers.LlamaConfig.from_dict({**sizes, **heads, **rest, "rope_parameters": rope})
    )
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
    model.half().save_pretrained(DATA / "tiny-llama", max_shard_size="40KB")
    model = transformers.AutoModelForCausalLM.from_pretrained(DATA / "tiny-llama", dtype=torch.float32)
    cases = []
    for length in (1, 7, 70):
        ids = torch.randint(96, (1, length))
        tokens = model.generate(ids, max_new_tokens=20, do_sample=False)[0, length:].tolist()
        cases.append({"ids": ids[0].tolist(), "tokens": tokens, "logits": rounded(model(ids).logits[0, -1])})
    write("tiny-llama.json", cases)


def pattern(width: int, height: int) -> Image.Image:
    y, x, channel = np.indices((height, width, 3))
    return Image.fromarray(((x * 7 + y * 13 + x * y + channel * 101) % 256).astype(np.uint8))


def resnets() -> None:
    for name in ("resnet50", "resnet18"):
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
        transform: Any = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        write(f"{name}.json", rounded(model(transform(Image.open(DATA / "cat.png"))[None])))
    patterns = [
        {"size": size, "values": rounded(transform(pattern(*size)).flatten()[:: 7 * STRIDE])} for size in PATTERN_SIZES
    ]
    write("preprocessing.json", {"stride": 7 * STRIDE, "patterns": patterns})


def minilm() -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModel.from_pretrained(MINILM, dtype=torch.float32)
    inputs = [tokenizer(text, truncation=True, max_length=256, return_tensors="pt") for text in TEXTS]
    states = [model(**each).last_hidden_state for each in inputs]
    embeddings = [rounded(torch.nn.functional.normalize(each.mean(1))) for each in states]
    write("minilm.json", {"texts": TEXTS, "embeddings": embeddings, "first_state": rounded(states[0][0, 0])})


if __name__ == "__main__":
    with torch.no_grad():
        smollm2(Path(sys.argv[1]))
        tiny_llama()
        resnets()
        minilm()
