"""Times PyTorch on the rows of `gral bench`. Prints one JSON object: microseconds by row and variant."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton.testing import do_bench

f16, bf16, N = torch.float16, torch.bfloat16, 1 << 26


def r(*shape: int, t: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=t)


def micros(fn: Callable[..., Any], *args: Tensor) -> float:
    return 1e3 * do_bench(lambda: fn(*args), warmup=10, rep=50, return_mode="median")


def micros_in_bursts(fn: Callable[..., Any], *args: Tensor) -> float:
    """As `gral bench` times a GEMM: in bursts that end before the card's power limit lowers its clock."""
    times = []
    for _ in range(7):
        time.sleep(0.2)
        times.append(1e3 * do_bench(lambda: fn(*args), warmup=0, rep=10, return_mode="median"))
    return statistics.median(times)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-5)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight), total


def adamw(p: Tensor, m: Tensor, v: Tensor, gradient: Tensor, clip: Tensor, step: Tensor) -> Tensor:
    g = gradient * clip
    m.lerp_(g, 0.1)
    v.lerp_(g * g, 0.001)
    p.mul_(0.999).sub_(0.01 / (1 - 0.9**step) * m / ((v / (1 - 0.999**step)).sqrt() + 1e-8))
    return p.bfloat16()


def gelu_backward(x: Tensor, dy: Tensor) -> Tensor:
    return torch.ops.aten.gelu_backward(dy, x, approximate="tanh")


def dropout(x: Tensor, residual: Tensor, bias: Tensor) -> Tensor:
    return F.dropout(x + bias, 0.1) + residual


def memory_bound() -> Iterator[tuple[Any, ...]]:
    """Each row's name, its function, and the function's arguments."""
    yield "add", lambda a, b: a + b, r(N), r(N)
    yield "add_f16", lambda a, b: a + b, r(N, t=f16), r(N, t=f16)
    yield "tanh", lambda a: a.tanh(), r(N)
    yield "gelu", lambda a: F.gelu(a), r(16384, 4096)
    yield "cast", lambda a: a.half(), r(N)
    yield "broadcast_add", lambda a, b: a + b, r(64, 256, 64, 64), r(1, 256, 1, 1)
    yield "swiglu", lambda a, b: F.silu(a) * b, r(4096, 14336), r(4096, 14336)
    yield "adamw", adamw, r(N // 2), r(N // 2), r(N // 2).abs(), r(N // 2), r(1).abs(), torch.tensor(3.0, device="cuda")
    yield "gelu_backward", gelu_backward, r(32768, 4096, t=bf16), r(32768, 4096, t=bf16)
    yield "dropout", dropout, r(32768, 4096, t=bf16), r(32768, 4096, t=bf16), r(4096, t=bf16)
    yield "softmax", lambda a: a.softmax(-1), r(16384, 4096)
    yield "softmax_long", lambda a: a.softmax(-1), r(512, 128256)
    yield "softmax_middle", lambda a: a.softmax(1), r(64, 256, 4096)
    yield "softmax_f16", lambda a: (a * 0.125).softmax(-1), r(32768, 4096, t=f16)
    yield "sum_rows", lambda a: a.sum(1), r(16384, 4096)
    yield "sum_columns", lambda a: a.sum(0), r(16384, 4096)
    yield "argmax", lambda a: a.argmax(), r(N)
    yield "rms_norm", rms_norm, r(16384, 4096), r(4096)
    yield "rms_norm_f16", rms_norm, r(32768, 4096, t=f16), r(4096, t=f16)
    yield "add_rms_norm", add_rms_norm, r(16384, 4096), r(16384, 4096), r(4096)
    yield "layer_norm", lambda x, w, b: F.layer_norm(x, w.shape, w, b), r(16384, 4096), r(4096), r(4096)
    yield "rope", rope, r(128, 4096, 128), r(4096, 64), r(4096, 64)
    yield "transpose", lambda a: a.t().contiguous(), r(8192, 8192)
    yield "permute", lambda a: a.permute(0, 2, 3, 1).contiguous(), r(64, 256, 64, 64)
    yield "gather", lambda t, i: t[i], r(128256, 4096), torch.randperm(128256, device="cuda")[:16384]
    yield "gemv", lambda a, x: a @ x, r(14336, 4096), r(4096)


def resnet_rows() -> dict[str, dict[str, float]]:
    try:
        import torchvision
    except ImportError:
        print("torchvision is not installed, so ResNet-18 is left out", file=sys.stderr)
        return {}
    rows = {}
    net = torchvision.models.resnet18().cuda().eval()
    for tf32 in (False, True):
        torch.backends.cudnn.allow_tf32 = tf32
        for batch in (1, 64):
            rows[f"resnet18_{batch}" + "_tf32" * tf32] = {"eager": micros(net, r(batch, 3, 224, 224))}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile, which takes most of the time")
    eager_only = parser.parse_args().eager_only
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    rows = {}
    for name, fn, *args in memory_bound():
        print(name, file=sys.stderr)
        rows[name] = {"eager": micros(fn, *args)}
        if not eager_only:
            torch.compiler.reset()
            compiled = torch.compile(fn, dynamic=False)
            compiled(*args)
            rows[name]["compiled"] = micros(compiled, *args)
    for name, t, n in (("gemm_f32", torch.float32, 4096), ("gemm_f16", f16, 8192), ("gemm_bf16", bf16, 8192)):
        rows[name] = {"eager": micros_in_bursts(torch.matmul, r(n, n, t=t), r(n, n, t=t))}
    rows |= resnet_rows()
    copy_gbps = 8 * (1 << 28) / micros(torch.Tensor.copy_, r(1 << 28), r(1 << 28)) / 1e3
    print(
        json.dumps(
            {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "copy_gbps": copy_gbps, "rows": rows}
        )
    )


if __name__ == "__main__":
    main()
