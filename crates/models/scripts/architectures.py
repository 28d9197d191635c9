"""Writes a tiny random model of each architecture, as a folder and as llama.cpp's converter writes it, and what
transformers makes of it in f32.

usage: architectures.py LLAMA_CPP      a checkout of llama.cpp, for its converter

Needs torch, transformers and what the converter needs.
"""

import importlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

DATA = Path(__file__).parent.parent / "tests" / "data" / "architectures"
VOCABULARY = 48
# Five windows, and more than YaRN's original context.
PROMPT = 41
ANSWER = 10
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}
YARN = {"rope_type": "yarn", "rope_theta": 20.0, "factor": 4.0, "original_max_position_embeddings": 32}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
# As published configs have it, which transformers now saves in another form.
OLD_GEMMA_ROPE = {
    "rope_theta": 300.0,
    "rope_local_base_freq": 30.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA = {"sliding_window": 8, **OLD_GEMMA_ROPE}
VISION = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 4,
    "patch_size": 2,
}

# Each is (model type, settings, what the converter loses of them). With None for that, there is no GGUF file.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any] | None]] = {
    "llama": ("llama", {"rope_parameters": {**YARN, "beta_fast": 4.0, "beta_slow": 2.0}}, {}),
    "mistral": ("mistral", {"sliding_window": 8}, {"sliding_window": None}),
    "qwen2": (
        "qwen2",
        {**WINDOW, "max_window_layers": 1, "tie_word_embeddings": True},
        {"layer_types": ["full_attention"] * 2},
    ),
    "qwen3": ("qwen3", {"rope_parameters": YARN, "max_position_embeddings": 32}, {}),
    "qwen3-moe": ("qwen3_moe", {**EXPERTS, "norm_topk_prob": True}, {}),
    "qwen3-moe-mixed": (
        "qwen3_moe",
        {
            **EXPERTS,
            **WINDOW,
            "mlp_only_layers": [0],
            "rope_parameters": {**YARN, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False},
        },
        None,
    ),
    "gemma3": ("gemma3_text", {**GEMMA, "num_hidden_layers": 6, "query_pre_attn_scalar": 8}, {}),
    "gemma3-with-pictures": ("gemma3", {**GEMMA, "sliding_window_pattern": 2, "query_pre_attn_scalar": 3}, None),
}


def save(folder: Path, model_type: str, settings: dict[str, Any]) -> None:
    settings = {**SIZES, **settings}
    if model_type == "gemma3":
        settings = {"text_config": settings, "vision_config": VISION, "mm_tokens_per_image": 1}
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    model: Any = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" not in name:
            parameter.normal_(0, 0.3)
        else:
            parameter.uniform_(*((-0.5, 0.5) if "gemma" in model_type else (0.5, 1.5)))
    model.bfloat16().save_pretrained(folder, save_original_format="mixed" not in folder.name)
    (folder / "generation_config.json").unlink()
    if model_type == "gemma3":
        # The published configs leave out whatever is a default.
        (folder / "config.json").write_text(json.dumps({"model_type": model_type, **settings}, indent=1) + "\n")


def convert(folder: Path, tensors_in_a_part: int) -> None:
    """The converter knows tokenizers by their hashes, and these models have none, so it is told to write none."""
    gguf, conversion = importlib.import_module("gguf"), importlib.import_module("conversion")
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = conversion.get_model_class(architecture)
    converter.set_vocab = converter._set_vocab_none
    # It cuts Gemma's embeddings to the tokenizer's size.
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(json.dumps({"model": {"vocab": list(range(VOCABULARY))}, "added_tokens": []}))
    output = folder.with_suffix(".gguf")
    converter(folder, gguf.LlamaFileType.MOSTLY_BF16, output, split_max_tensors=tensors_in_a_part).write()
    tokenizer.unlink()


def answer(folder: Path, ids: list[int], changes: dict[str, Any]) -> dict[str, Any]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **changes)
    tokens: list[int] = []
    logits = []
    for _ in range(ANSWER):
        row = model(torch.tensor([ids + tokens]), use_cache=False).logits[0, -1]
        tokens.append(int(row.argmax()))
        logits.append([round(value, 6) for value in row.tolist()])
    return {"ids": ids, "tokens": tokens, "first_logits": logits[0], "last_logits": logits[-1]}


def main(llama_cpp: Path) -> None:
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    shutil.rmtree(DATA, ignore_errors=True)
    answers = {}
    for seed, (name, (model_type, settings, lost)) in enumerate(MODELS.items()):
        torch.manual_seed(seed)
        folder, ids = DATA / name, torch.randint(VOCABULARY, (PROMPT,)).tolist()
        save(folder, model_type, settings)
        answers[name] = answer(folder, ids, {})
        if lost is not None:
            convert(folder, 8 if name == "llama" else 0)
            answers[min(DATA.glob(f"{name}-0*.gguf"), default=Path(f"{name}.gguf")).name] = answer(folder, ids, lost)
    (DATA / "answers.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
