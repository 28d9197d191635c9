"""Writes the case files beside this script. Needs torch, gguf and safetensors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attention_oracle as served
import oracle as o
import torch
from oracle import Case, Params, bf16, f16, f32, randn
from torch import Tensor

Cases = Iterator[tuple[str, Case]]

inf, nan = torch.inf, torch.nan
FLOATS = {"f32": f32, "f16": f16, "bf16": bf16}
FORMATS = ["q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k", "q4_0_split", "q8_0_f32"]


def t(values: Sequence[Any], dtype: torch.dtype = f32) -> Tensor:
    return torch.tensor(values, dtype=dtype)


def spiked(x: Tensor) -> Tensor:
    """Makes each row's last element its largest, so that a dropped tail shows."""
    x[..., -1] = x.max() + 3
    return x


def family(name: str, cases: dict[str, Case]) -> Cases:
    return ((f"{name}_{suffix}", case) for suffix, case in cases.items())


def elementwise() -> Cases:
    special = t([0.0, -0.0, 1.0, -1.0, inf, -inf, nan, 80.0, -80.0, 1e-30])
    for tag, dtype in FLOATS.items():
        for fn in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "tanh"):
            x = randn(131, dtype=dtype, scale=2)
            yield f"{fn}_{tag}", o.unary(fn, x.abs() if fn in ("log", "sqrt", "rsqrt") else x)
        for fn in ("add", "sub", "mul", "div", "pow"):
            a = randn(131, dtype=dtype).abs() + 0.25
            yield f"{fn}_{tag}", o.binary(fn, a, randn(131, dtype=dtype))
            yield f"{fn}_scalar_{tag}", o.scalar(fn, a, 1.7371)
        yield f"tanh_prime_{tag}", o.tanh_prime(randn(131, dtype=dtype), randn(131, dtype=dtype))
        yield f"swiglu_{tag}", o.swiglu(randn(3, 77, dtype=dtype, scale=3), randn(3, 77, dtype=dtype))
        yield f"fill_{tag}", o.fill((5, 7), -2.5, dtype)
    for fn in ("exp", "log", "sqrt", "rsqrt", "tanh"):
        yield f"{fn}_special_values", o.unary(fn, special)
    yield "sin_large_arguments", o.unary("sin", t([1e3, -12345.678, 1e5, 131071.0]))
    yield "pow_negative_base", o.binary("pow", t([-2.0, -2.0, -2.0, 0.0]), t([2.0, 3.0, 0.5, 0.0]))
    yield "swiglu_saturated", o.swiglu(t([-200.0, 200.0, -1e4]), t([1.0, 1.0, 1.0]))
    for name, fn, a, b in (
        ("row", "add", (9, 33), (33,)),
        ("column", "sub", (9, 33), (9, 1)),
        ("outer", "mul", (9, 1), (1, 33)),
        ("channel", "div", (2, 5, 4, 3), (1, 5, 1, 1)),
        ("both_4d", "sub", (2, 1, 4, 1), (1, 5, 1, 3)),
        ("rank_6", "add", (2, 1, 3, 1, 2, 3), (3, 1, 2, 1, 3)),
        ("empty", "add", (2, 1, 1, 0), (1,)),
    ):
        yield f"broadcast_{name}", o.binary(fn, randn(*a), randn(*b))
    yield (
        "broadcast_mismatch",
        o.refused("invalid_argument", "binary", {"fn": "add"}, {"a": randn(3, 4), "b": randn(3)}, y=randn(3, 4)),
    )
    halfway = t([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 65504.0, 65520.0, 6e-8, 2e-8, -inf, nan])
    for tag in ("f16", "bf16"):
        yield f"cast_f32_{tag}", o.cast(torch.cat([halfway, randn(121)]), FLOATS[tag])
        yield f"cast_{tag}_f32", o.cast(halfway.to(FLOATS[tag]), f32)
    yield "fp8_every_byte", o.dequantize_fp8(torch.arange(256, dtype=torch.uint8), 0.3)


def reductions() -> Cases:
    for tag, dtype in FLOATS.items():
        for axis in range(3):
            yield f"sum_axis{axis}_{tag}", o.sum_axis(randn(5, 37, 6, dtype=dtype), axis)
            yield f"softmax_axis{axis}_{tag}", o.softmax(randn(5, 37, 6, dtype=dtype, scale=3), axis)
        yield f"softmax_scaled_{tag}", o.softmax(randn(3, 513, dtype=dtype, scale=8), 1, 0.125)
        yield f"argmax_rows_{tag}", o.argmax(randn(4, 1025, dtype=dtype))
    yield "sum_f16_accumulates_in_f32", o.sum_axis(torch.ones(2, 5000, dtype=f16), 1)
    yield "sum_empty_axis", o.sum_axis(randn(3, 0), 1)
    masked = randn(3, 300)
    masked[0], masked[1, :290] = -inf, -inf
    yield "softmax_masked", o.softmax(masked, 1)
    yield "softmax_large_values", o.softmax(t([[1e4, 1e4 - 1, -1e4], [-3e38, -3e38, -3e38]]), 1)
    yield "softmax_nan_stays_in_its_row", o.softmax(t([[1.0, nan, 3.0], [1.0, 2.0, 3.0]]), 1)
    yield "softmax_negative_scale", o.softmax(randn(2, 40, scale=10), 1, -4.0)
    yield "softmax_long_row", o.softmax(spiked(randn(1, 20011, scale=2)), 1)
    yield "argmax_last", o.argmax(spiked(randn(2, 4099)))
    yield "softmax_70000_rows", o.softmax(randn(70000, 2, dtype=f16), 1)
    yield (
        "softmax_bad_axis",
        o.refused("invalid_argument", "softmax", {"axis": 2, "scale": 1.0}, {"x": randn(2, 2)}, y=randn(2, 2)),
    )
    yield (
        "argmax_ties_nan_and_minus_inf",
        o.argmax(t([[0.0, 1.0, 1.0], [1.0, nan, 3.0], [nan, 1.0, nan], [-inf, -inf, -inf], [-3.0, -1.0, -2.0]])),
    )
    yield "argmax_empty", o.refused("invalid_argument", "argmax", {}, {"x": randn(1, 0)}, y=t([0], torch.int64))


def transformer() -> Cases:
    for tag, dtype in FLOATS.items():
        x, residual, weight = randn(3, 577, dtype=dtype), randn(3, 577, dtype=dtype), randn(577, dtype=dtype)
        yield f"rms_norm_{tag}", o.rms_norm(x, weight)
        yield f"add_rms_norm_{tag}", o.add_rms_norm(x, residual, weight)
        yield f"rms_norm_add_{tag}", o.rms_norm_add(x, residual, weight)
        yield f"rope_{tag}", o.rope(randn(3, 5, 64, dtype=dtype), randn(5, 32), 32)
        yield f"qk_norm_rope_{tag}", o.qk_norm_rope(randn(6, 64, dtype=dtype), 4, randn(32))
        yield f"attention_decode_{tag}", o.attention(1, 6, 2, 64, 40, [33, 1], dtype)
        yield f"attention_prefill_{tag}", o.attention(7, 4, 4, 32, 20, [12], dtype)
    yield "attention_f32_query_f16_cache", o.attention(1, 8, 2, 128, 150, [139], f32, f16)
    yield "rms_norm_f16_squares_overflow", o.rms_norm(randn(2, 3584, dtype=f16, scale=300), randn(3584, dtype=f16))
    yield "attention_large_scores", o.attention(2, 2, 1, 64, 9, [9], scale=8.0)
    too_long = o.attention(1, 1, 1, 32, 4, [4])
    yield (
        "attention_past_the_cache",
        o.refused(
            "out_of_range",
            "attention",
            too_long.params,
            {**too_long.inputs, "length": t([5], torch.int32)},
            **too_long.outputs,
        ),
    )
    x, residual, weight = randn(2, 48, scale=0.2), randn(2, 48, scale=0.2), randn(48)
    yield "rms_norm_large_eps", o.rms_norm(x, weight, 0.1)
    yield "add_rms_norm_large_eps", o.add_rms_norm(x, residual, weight, 0.1)
    yield "rms_norm_add_large_eps", o.rms_norm_add(x, residual, weight, 0.1)
    yield "qk_norm_rope_large_eps", o.qk_norm_rope(x, 1, randn(24), 0.1)
    yield "rope_adjacent_partial", o.rope(randn(2, 3, 40), randn(3, 12), 12, "adjacent")
    yield "rms_norm_zero_row", o.rms_norm(torch.zeros(1, 8), randn(8))
    yield "rope_partial_with_wide_table", o.rope(randn(2, 3, 80), randn(3, 24), 16)
    yield "rope_adjacent", o.rope(randn(2, 3, 64), randn(3, 32), 32, "adjacent")
    yield "qk_norm_rope_partial", o.qk_norm_rope(randn(3, 96), 2, randn(24))
    for tag in ("f32", "f16"):
        yield f"append_{tag}", o.append(randn(6, 21, dtype=FLOATS[tag]), randn(21), 5)
    for name, position in (("past_the_end", 6), ("negative", -1)):
        yield f"append_{name}", o.append(randn(6, 4), randn(4), position)
        yield f"rope_select_{name}", o.rope_select(randn(6, 4), position)
    yield "rope_select", o.rope_select(randn(6, 19), 4)


def layout() -> Cases:
    for tag in ("f32", "f16"):
        dtype = FLOATS[tag]
        yield f"transpose_{tag}", o.permute(randn(67, 35, dtype=dtype), (1, 0))
        yield f"permute_4d_{tag}", o.permute(randn(2, 9, 5, 7, dtype=dtype), (0, 2, 3, 1))
        yield f"gather_{tag}", o.gather(randn(11, 37, dtype=dtype), [10, 0, 3, 3])
        yield f"repeat_{tag}", o.repeat(randn(2, 3, 5, dtype=dtype), 1, 4)
    yield "permute_rank_6", o.permute(randn(2, 3, 2, 4, 1, 3), (5, 0, 3, 1, 4, 2))
    yield "permute_keeps_last_axis", o.permute(randn(2, 5, 3, 16), (0, 2, 1, 3))
    yield (
        "permute_repeated_axis",
        o.refused("invalid_argument", "permute", {"order": [0, 0]}, {"x": randn(2, 2)}, y=randn(2, 2)),
    )
    for name, indices in (
        ("none", []),
        ("past_the_end", [1, 4]),
        ("negative", [-1]),
        ("wraps_in_32_bits", [2**32 + 1]),
    ):
        yield f"gather_{name}", o.gather(randn(4, 3), indices)


def matmul() -> Cases:
    params: Params
    for tag, dtype in FLOATS.items():
        yield f"gemm_{tag}", o.gemm(17, 23, 41, dtype, alpha=0.5, beta=2.0)
        yield f"gemm_nt_{tag}", o.gemm(17, 23, 41, dtype, transpose_b=True)
        yield f"gemm_batched_{tag}", o.gemm(5, 7, 16, dtype, batch=(3,))
        yield f"gemv_{tag}", o.gemv(19, 259, dtype)
    for tag in ("f16", "bf16"):
        yield f"gemm_{tag}_into_f32", o.gemm(9, 11, 300, FLOATS[tag], f32, beta=1.0)
    yield "gemm_tn", o.gemm(6, 9, 13, transpose_a=True)
    yield "gemm_nt_batched", o.gemm(5, 7, 19, batch=(4,), transpose_b=True, beta=-1.0)
    yield "gemm_empty_inner", o.gemm(3, 4, 0, beta=0.5)
    yield "gemm_empty_result", o.gemm(0, 4, 5)
    params = {"alpha": 1.0, "beta": 0.0, "transpose_a": False, "transpose_b": False}
    yield (
        "gemm_mismatch",
        o.refused(
            "invalid_argument", "gemm", params, {"a": randn(2, 3), "b": randn(4, 2), "c": randn(2, 2)}, c=randn(2, 2)
        ),
    )
    for name in FORMATS:
        cols = 768 if name.endswith("_k") else 576
        yield f"dequantize_{name}", o.dequantize(name, 3, cols)
        yield f"{name}_vector", o.quant_matmul(name, 37, cols, 1)
        yield f"{name}_right", o.quant_matmul(name, 13, cols, 5)
        yield f"{name}_left", o.quant_matmul(name, 13, cols, 3, "left")
    yield "dequantize_q4_k_f16", o.dequantize("q4_k", 2, 256, f16)
    params = {"format": "q4_k", "rows": 1, "cols": 288}
    yield (
        "q4_k_partial_block",
        o.refused(
            "invalid_argument", "dequantize", params, {"w": torch.zeros(144, dtype=torch.uint8)}, y=randn(1, 288)
        ),
    )


def dnn() -> Cases:
    params: Params
    yield from family("conv_3x3", o.conv(randn(2, 3, 9, 11), randn(5, 3, 3, 3), True, (1, 1)))
    yield from family("conv_1x1_strided", o.conv(randn(2, 8, 7, 7), randn(4, 8, 1, 1), strides=(2, 2)))
    yield from family("conv_uneven", o.conv(randn(1, 4, 12, 13), randn(6, 2, 3, 2), True, (2, 1), (2, 3), (2, 1), 2))
    yield from family("conv_depthwise", o.conv(randn(2, 6, 8, 8), randn(6, 1, 3, 3), pads=(1, 1), groups=6))
    yield from family(
        "conv_f16_deep", o.conv(randn(1, 256, 3, 3, dtype=f16), randn(8, 256, 3, 3, dtype=f16), pads=(1, 1))
    )
    yield from family("conv_f16", o.conv(randn(2, 8, 6, 6, dtype=f16), randn(8, 8, 3, 3, dtype=f16), True, (1, 1)))
    params = {"pads": [0, 0], "strides": [1, 1], "dilations": [1, 1], "groups": 1}
    yield (
        "conv_wrong_output",
        o.refused(
            "invalid_argument",
            "conv_forward",
            params,
            {"x": randn(1, 1, 4, 4), "w": randn(1, 1, 3, 3)},
            y=randn(1, 1, 4, 4),
        ),
    )
    yield from family("batch_norm", o.batch_norm(randn(3, 5, 4, 3)))
    yield from family("batch_norm_per_activation", o.batch_norm(randn(6, 2, 3, 2), "per_activation"))
    yield from family("batch_norm_large_eps", o.batch_norm(randn(2, 3, 2, 2, scale=0.3), eps=0.1, momentum=0.7))
    for fn in ("sigmoid", "tanh"):
        yield from family(f"{fn}_saturated", o.activation(t([[[[-100.0, 100.0, 0.5]]]]), fn))
    for fn, params in (
        ("sigmoid", {}),
        ("relu", {}),
        ("tanh", {}),
        ("clipped_relu", {"ceiling": 1.5}),
        ("elu", {"alpha": 0.7}),
    ):
        yield from family(fn, o.activation(randn(2, 3, 5, 7, scale=2), fn, **params))
    for mode in ("max", "average_include_pad", "average_exclude_pad"):
        yield from family(f"pool_{mode}", o.pool(randn(2, 3, 9, 8) - 2, mode, (3, 2), (1, 1), (2, 1)))
    yield from family("pool_uneven_pads", o.pool(randn(1, 2, 7, 7), "average_include_pad", (3, 3), (0, 1), (2, 2)))
    yield from family("pool_global", o.pool(randn(2, 4, 7, 7), "average_include_pad", (7, 7)))
    yield "softmax_channels", o.softmax(randn(2, 10, 3, 3), 1)
    yield "add_bias", o.add_tensor(randn(2, 5, 3, 4), randn(1, 5, 1, 1), 0.5, -2.0)
    yield "add_bias_ignores_y", o.add_tensor(torch.full((2, 5, 3, 4), nan), randn(1, 5, 1, 1), 1.0, 0.0)


def everyday() -> Cases:
    u8, u32, i32, i64 = torch.uint8, torch.uint32, torch.int32, torch.int64
    for fn in (
        "abs",
        "neg",
        "reciprocal",
        "square",
        "sign",
        "floor",
        "ceil",
        "round",
        "erf",
        "silu",
        "gelu",
        "gelu_tanh",
    ):
        for tag in ("f32", "bf16"):
            yield (
                f"{fn}_{tag}",
                o.more_unary(fn, torch.cat([t([0.0, 0.5, 1.5, -2.5]), randn(63, scale=3)]).to(FLOATS[tag])),
            )
    for fn in ("maximum", "minimum"):
        yield f"{fn}_nan", o.binary(fn, t([1.0, nan, 3.0, -inf]), t([2.0, 0.0, nan, 5.0]))
    for tag, dtype, a, b in (
        ("u8", u8, [200, 3, 7], [100, 5, 0]),
        ("u32", u32, [2**32 - 1, 3, 7], [2, 5, 0]),
        ("i32", i32, [-(2**31), -7, 7], [-1, 2, 0]),
        ("i64", i64, [2**53 + 1, -7, 7], [3, 2, 0]),
    ):
        for fn in ("add", "sub", "mul", "div", "maximum"):
            yield f"{fn}_{tag}", o.integer_binary(fn, t(a, dtype), t(b, dtype))
        yield f"cast_f32_{tag}", o.cast_to_integer(t([1.9, -1.9, 300.0, 3e9, -3e9, 1e30, -inf, nan]), dtype)
        yield f"cast_{tag}_f32", o.cast(t(a, dtype), f32)
    for fn in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield f"compare_{fn}", o.compare(fn, t([[1.0], [2.0], [nan]]), t([1.0, 1.5, 2.0, nan]))
    yield "compare_i64", o.compare("lt", t([2**53, -1], i64), t([2**53 + 1, -1], i64))
    yield "select", o.select(t([[0], [1], [7]], u8), randn(3, 5), t([-inf]))
    for fn in ("sum", "mean", "max", "min"):
        yield f"reduce_{fn}", o.reduce(fn, randn(4, 5, 33, 3), (0, 2))
    for fn in ("max", "min", "argmax", "argmin"):
        yield f"reduce_{fn}_nan_and_ties", o.reduce(fn, t([[2.0, -1.0, 5.0], [nan, -1.0, 7.0], [1.0, -1.0, 7.0]]), (0,))
    for tag, dtype in FLOATS.items():
        yield f"log_softmax_{tag}", o.log_softmax(randn(3, 301, dtype=dtype, scale=40), 1)
        yield f"layer_norm_{tag}", o.layer_norm(randn(3, 385, dtype=dtype), eps=0.1)
    yield "layer_norm_large_mean", o.layer_norm(randn(2, 768) + 1000, False, spread=2e-3)
    yield "index_select_u32", o.index_select(randn(3, 6, 5), 1, t([5, 0, 5], u32))
    yield "index_add_repeats", o.index_add(randn(5, 9), 0, t([4, 1, 4, 4, 0], i32))
    yield "index_add_last_axis", o.index_add(randn(3, 4), 1, t([2, 2], i64))
    yield "take_along", o.take_along(randn(4, 10), 1, t([[9], [0], [3], [3]], i64))
    padding = torch.zeros(2, 1, 1, 19)
    padding[1, ..., 11:] = -inf
    yield "attention_padding_mask", o.masked_attention(2, 19, 3, 32, padding)
    bias = randn(1, 2, 5, 70, dtype=f16)
    bias[0, 1, 3] = -inf
    yield "attention_cross_with_bias_and_a_blind_query", o.masked_attention(1, 5, 2, 64, bias, f16)


def corners() -> Cases:
    yield from family("nhwc_conv", o.channels_last(o.conv(randn(2, 4, 7, 6), randn(8, 4, 3, 3), True, (1, 1))))
    yield from family(
        "nhwc_conv_grouped_f16",
        o.channels_last(o.conv(randn(2, 6, 5, 7, dtype=f16), randn(4, 3, 2, 3, dtype=f16), strides=(1, 2), groups=2)),
    )
    yield from family("nhwc_batch_norm", o.channels_last(o.batch_norm(randn(3, 5, 4, 3))))
    yield from family(
        "nhwc_batch_norm_per_activation", o.channels_last(o.batch_norm(randn(6, 2, 3, 2), "per_activation"))
    )
    yield from family("nhwc_elu", o.channels_last(o.activation(randn(2, 3, 4, 5), "elu", alpha=0.7)))
    for mode in ("max", "average_include_pad", "average_exclude_pad"):
        yield from family(
            f"nhwc_pool_{mode}", o.channels_last(o.pool(randn(2, 3, 9, 8) - 2, mode, (3, 2), (1, 1), (2, 1)))
        )
    yield from family(
        "nhwc",
        o.channels_last(
            {
                "softmax": o.softmax(randn(2, 10, 3, 3), 1),
                "add_bias": o.add_tensor(randn(2, 5, 3, 4), randn(1, 5, 1, 1), 0.5, -2.0),
            }
        ),
    )
    yield "counter_set", o.counter(7, set=-3)
    yield "counter_add", o.counter(2**24, add=1)
    yield "counter_set_then_add", o.counter(7, set=40, add=-2)
    yield "pool_max_all_tied", o.tied_max_pool(torch.zeros(1, 2, 4, 6), (2, 2), (0, 0), (2, 2))
    yield "pool_max_ties_overlapping", o.tied_max_pool(randn(2, 3, 7, 8).round().clamp(max=0), (3, 3), (1, 1), (1, 2))
    yield from family("batch_norm_large_mean", o.batch_norm(randn(4, 3, 8, 8) + 1000, spread=2e-3))
    spoiled = t([[[[nan, 1.0, -2.0, nan], [-1.0, 2.0, 3.0, 0.5], [1.0, 4.0, -inf, -inf], [2.0, nan, -inf, -inf]]]])
    yield "relu_passes_nan", o.activation(spoiled, "relu")["forward"]
    yield "pool_max_passes_nan", o.pool(spoiled, "max", (2, 2), strides=(2, 2))["forward"]
    yield "relu_gradient_at_zero", o.activation(t([[[[0.0, -0.0, 1.0, -1.0]]]]), "relu")["backward"]


def faults() -> Cases:
    """Calls that released versions got wrong."""
    yield "decode_unequal_lengths", o.attention(1, 4, 1, 64, 700, [700, 330, 520], f16)
    yield "decode_tokens_across_a_part", o.attention(4, 4, 1, 32, 512, [512], bf16)
    for name, value, width, eps in (("bert", 3.3, 384, 1e-12), ("large", 777.7, 4099, 1e-5)):
        yield f"layer_norm_constant_row_{name}", o.layer_norm(torch.full((2, width), value), eps=eps)
    peaked = torch.tensor([[0.0, -18, -19]])
    near_zero = o.start("log_softmax", {"axis": 1}, x=peaked)
    yield "log_softmax_near_zero", near_zero.want("y", peaked.double().log_softmax(1), f32, rtol=1e-4)


def attention() -> Cases:
    """The options that a server needs."""
    for name, dtype in (("f32", f32), ("f16", f16), ("bf16", bf16)):
        yield f"paged_decode_{name}", served.attention(1, [37, 1, 16, 130], (4, 1, 64), dtype, page=16, lse=True)
    yield "paged_one_token_a_page", served.attention(1, [19, 5], (2, 2, 32), f16, page=1)
    yield "paged_long_unequal", served.attention(1, [900, 300, 517], (8, 1, 64), bf16, page=64)
    yield (
        "packed_prefill_and_decode",
        served.attention([70, 1, 0, 3, 1], [70, 41, 0, 90, 1], (4, 2, 64), bf16, page=16, lse=True),
    )
    yield "packed_encoder", served.attention([33, 5, 80], [33, 5, 80], (2, 2, 64), f16, causal=False)
    yield "packed_append", served.attention([20, 1, 0, 2], [29, 33, 7, 17], (4, 2, 32), f16, page=16, append=True)
    yield "packed_idle_slots", served.attention([0, 1, 0], [0, 12, 0], (2, 1, 64), f16, page=8, append=True)
    yield "paged_append_one", served.attention(1, [16, 17, 48], (4, 1, 128), bf16, page=16, append=True)
    yield "window_prefill", served.attention(100, [130], (2, 1, 64), f16, window=24)
    yield "window_decode", served.attention(1, [600, 20, 128, 129], (4, 1, 32), f16, window=128, page=32)
    yield "window_of_one", served.attention(5, [9], (1, 1, 32), f32, window=1)
    yield "window_both_sides", served.attention(70, [70], (1, 1, 64), f16, causal=False, window=9)
    yield "soft_cap", served.attention(20, [45], (2, 1, 256), bf16, soft_cap=5.0, lse=True)
    yield "sinks_prefill", served.attention(40, [40], (4, 1, 64), f16, sinks=True, window=16, lse=True)
    yield "sinks_split_keys", served.attention(1, [700], (8, 1, 64), f16, sinks=True)
    yield "narrow_values", served.attention(24, [30], (2, 2, 192), bf16, v_dim=128)
    yield "latent_decode", served.attention(1, [40, 9], (16, 1, 576), bf16, v_dim=512, page=16)
    yield "fp8_cache_decode", served.attention(1, [300, 33], (8, 2, 128), bf16, cache=served.fp8, page=16)
    yield (
        "fp8_cache_append",
        served.attention([18, 1], [18, 40], (4, 1, 64), f16, cache=served.fp8, page=16, append=True),
    )
    yield "no_keys", served.attention(3, [2], (2, 1, 32), f32, lse=True)
    yield (
        "mixed_and_padded",
        served.attention(
            [9, 1, 0],
            [40, 700, 20],
            (4, 2, 32),
            f16,
            v_dim=48,
            page=12,
            window=300,
            soft_cap=0.2,
            sinks=True,
            append=True,
            lse=True,
            padding=3,
        ),
    )
    yield "sinks_no_keys", served.attention(3, [2], (2, 1, 32), f32, sinks=True, lse=True)
    yield "soft_cap_low", served.attention(9, [12], (2, 1, 32), f16, soft_cap=1.0)
    bad = served.attention(1, [20], (2, 1, 32), f16, page=16)
    table = bad.inputs["page_table"]
    assert table is not None
    table[0, 1] = 3
    yield "page_out_of_range", o.refused("out_of_range", bad.op, bad.params, bad.inputs, **bad.outputs)


if __name__ == "__main__":
    for group in (elementwise, reductions, transformer, layout, matmul, dnn, everyday, corners, faults, attention):
        torch.manual_seed(2 if group in (faults, attention) else 0)
        cases = dict(group())
        o.save(cases, Path(__file__).with_name(f"{group.__name__}.safetensors"))
        print(group.__name__, len(cases))
