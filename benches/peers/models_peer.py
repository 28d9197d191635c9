"""Times PyTorch, and FlashInfer if it imports, on rows of `gral bench models`.

Each argument is a row's `shape`, such as "q4 8 28672 4096". For each it prints one line of JSON: microseconds by peer.
"""

import json
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

try:
    import flashinfer

    HAS_FLASHINFER = True
except Exception as error:  # A broken installation raises more than ImportError.
    HAS_FLASHINFER = False
    print(f"FlashInfer is left out: {error}", file=sys.stderr)

# These two are as in `gral bench`.
ROTATED_BYTES = 256 << 20
REPLAYS_MICROS = 30_000
PAGE_TOKENS = 16


@dataclass
class Work:
    # Makes one more copy of the inputs.
    inputs: Callable[[], list[Tensor]]
    call: Callable[..., Any]


# Each peer's work is made only when it is timed, so that one that fails takes no other with it.
Peers = dict[str, Callable[[], Work]]


def randoms(*shapes: tuple[int, ...], dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def micros(work: Work) -> float:
    """The time of one call, in a graph that goes round enough copies of the inputs to outgrow the cache."""
    first = work.inputs()
    count = min(32, max(2, math.ceil(ROTATED_BYTES / sum(tensor.nbytes for tensor in first))))
    copies = [first, *(work.inputs() for _ in range(count - 1))]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # Libraries make their handles and plans here, which they cannot do in a capture.
    with torch.cuda.stream(stream):
        work.call(*first)
        work.call(*first)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        for copy in copies:
            work.call(*copy)
    graph.replay()
    times: list[float] = []
    while len(times) < 3 or (len(times) < 9 and sum(times) < REPLAYS_MICROS):
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        before.record()
        graph.replay()
        after.record()
        torch.cuda.synchronize()
        times.append(1e3 * before.elapsed_time(after))
    return statistics.median(times) / count


def attention(batch: int, queries: int, keys: int, heads: int, kv_heads: int, dim: int, causal: int) -> Peers:
    # PyTorch's own flag lines the queries up with the first keys, and here they are the last tokens.
    needs_bias = bool(causal) and 1 < queries < keys
    bias = causal_lower_right(queries, keys) if needs_bias else None

    def dense(backend: SDPBackend) -> Work:
        def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(
                    q, k, v, bias, is_causal=bool(causal) and queries == keys, enable_gqa=True
                )

        cache = (batch, keys, kv_heads, dim)
        return Work(partial(randoms, (batch, queries, heads, dim), cache, cache), call)

    def paged(backend: str) -> Work:
        pages = math.ceil(keys / PAGE_TOKENS)
        sequences = torch.arange(batch + 1, dtype=torch.int32)
        shuffled = torch.randperm(batch * pages, dtype=torch.int32).cuda()
        in_last_page = torch.full((batch,), keys - (pages - 1) * PAGE_TOKENS, dtype=torch.int32)
        workspace = torch.zeros(512 << 20, dtype=torch.uint8, device="cuda")
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, backend=backend)
        tables = (sequences * queries, sequences * pages, shuffled, in_last_page)
        wrapper.plan(*tables, heads, kv_heads, dim, PAGE_TOKENS, causal=queries > 1, q_data_type=torch.bfloat16)
        cache = (batch * pages, 2, PAGE_TOKENS, kv_heads, dim)
        return Work(partial(randoms, (batch * queries, heads, dim), cache), wrapper.run)

    peers: Peers = {"PyTorch FlashAttention": partial(dense, SDPBackend.FLASH_ATTENTION)}
    if not needs_bias:
        peers["cuDNN"] = partial(dense, SDPBackend.CUDNN_ATTENTION)
    if HAS_FLASHINFER and causal:
        # FlashInfer compiles each pair of a backend and a head size at its first use, so fa3 gets only the usual size.
        for backend in ("fa2", "fa3") if dim == 128 else ("fa2",):
            peers[f"FlashInfer {backend}, paged"] = partial(paged, backend)
    return peers


def q4(tokens: int, rows: int, cols: int) -> Peers:
    group = 32

    def packed() -> list[Tensor]:
        pairs = torch.randint(256, (rows, cols // 2), dtype=torch.uint8, device="cuda")
        x, scales_and_zeros = randoms((tokens, cols), (cols // group, rows, 2))
        return [x, torch.ops.aten._convert_weight_to_int4pack(pairs, 8), scales_and_zeros]

    def product(x: Tensor, weights: Tensor, scales_and_zeros: Tensor) -> Tensor:
        return torch.ops.aten._weight_int4pack_mm(x, weights, group, scales_and_zeros)

    peers: Peers = {"cuBLAS on bf16 weights": lambda: Work(partial(randoms, (tokens, cols), (rows, cols)), F.linear)}
    # This kernel is for few tokens, and takes very long over many.
    if tokens <= 64:
        peers["PyTorch int4"] = lambda: Work(packed, product)
    return peers


def linear(tokens: int, outputs: int, inputs: int, fused: int) -> Peers:
    def call(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        if fused == 2:
            return torch._addmm_activation(bias, x, weights.t(), use_gelu=True)
        return F.linear(x, weights, bias if fused else None)

    return {"PyTorch": lambda: Work(partial(randoms, (tokens, inputs), (outputs, inputs), (outputs,)), call)}


def conv(batch: int, channels: int, side: int, filters: int, window: int, stride: int, groups: int) -> Peers:
    def inputs() -> list[Tensor]:
        image, weights = (batch, channels, side, side), (filters, channels // groups, window, window)
        tensors = randoms(image, weights, dtype=torch.float16)
        return [tensor.contiguous(memory_format=torch.channels_last) for tensor in tensors]

    call = partial(F.conv2d, stride=stride, padding=window // 2 if stride == 1 else 0, groups=groups)
    return {"PyTorch": lambda: Work(inputs, call)}


def embedding_backward(tokens: int, vocabulary: int, width: int) -> Peers:
    def work() -> Work:
        ids = [int(vocabulary ** (token * 7919 % tokens / tokens)) - 1 for token in range(tokens)]
        (table,) = randoms((vocabulary, width), dtype=torch.float32)
        call = partial(table.index_add_, 0, torch.tensor(ids, device="cuda"))
        return Work(partial(randoms, (tokens, width), dtype=torch.float32), call)

    return {"PyTorch, with atomics": work}


KINDS: dict[str, Callable[..., Peers]] = {
    "attention": attention,
    "q4": q4,
    "linear": linear,
    "conv": conv,
    "embedding_backward": embedding_backward,
}


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for shape in sys.argv[1:]:
        kind, *sizes = shape.split()
        times = {}
        for peer, make in KINDS[kind](*map(int, sizes)).items():
            try:
                times[peer] = micros(make())
            except Exception as error:
                print(f"{peer} failed on {shape}: {str(error)[:300]}", file=sys.stderr)
        print(json.dumps({"shape": shape, "torch": torch.__version__, "micros": times}), flush=True)
        # After a fault on the device this raises, and the caller starts anew with the rows that are left.
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()
