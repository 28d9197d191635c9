//! Pins the route of real models' shapes on each kind of card, in `routes.txt`. `GRAL_BLESS=1` rewrites that file.

use gral_kernels::Architecture::{self, Amd, Cuda, OpenCl};
use gral_kernels::Entry;

use super::{Visitor, dispatch};
use crate::DType::{self, BF16, F16, F32, I32};
use crate::backend::*;
use crate::backends::gpu::{Card, Limits, Planned, Route, gemm, quant};
use crate::{Binary, PoolMode, QuantFormat, Reduce, Unary};

fn card(architecture: Architecture, warp: u32, multiprocessors: u32, shared_kib: usize, cache_mib: usize) -> Card {
    let (max_shared_bytes, cache_bytes) = (shared_kib << 10, cache_mib << 20);
    let max_groups = [u32::MAX / 1024, 65_535, 65_535];
    let limits =
        Limits { architecture, warp, multiprocessors, max_group: 1024, max_groups, max_shared_bytes, cache_bytes };
    Card { limits, tuned: architecture != OpenCl }
}

/// A T4, an RTX 3090, an H200, an RTX 5090, an RX 6800, an MI300X, an RX 9070 XT, and the H200 through OpenCL.
fn cards() -> [(&'static str, Card); 8] {
    [
        ("7.5", card(Cuda(75), 32, 40, 64, 4)),
        ("8.6", card(Cuda(86), 32, 82, 99, 6)),
        ("9.0", card(Cuda(90), 32, 132, 227, 60)),
        ("12.0", card(Cuda(120), 32, 170, 99, 96)),
        ("gfx1030", card(Amd(0x1030), 32, 30, 64, 4)),
        ("gfx942", card(Amd(0x942), 64, 304, 64, 4)),
        ("gfx1201", card(Amd(0x1201), 32, 32, 64, 8)),
        ("opencl", card(OpenCl, 32, 132, 48, 4)),
    ]
}

const ALIGNED: Memory = Memory { handle: 1 << 20, offset: 0 };

fn tensor(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::contiguous(ALIGNED, dtype, shape).unwrap()
}

fn add_bias(dtype: DType, rows: usize, len: usize) -> Op {
    let y = tensor(dtype, &[rows, len]);
    let b = Input::Tensor(tensor(dtype, &[len]).broadcast(&[rows, len]).unwrap());
    BinaryOp { function: Binary::Add, a: Input::Tensor(y), b, y }.into()
}

fn norm(centered: bool, dtype: DType, rows: usize, len: usize) -> Op {
    let x = tensor(dtype, &[rows, len]);
    NormOp::plain(centered, 1e-5, x, tensor(dtype, &[len]), x).into()
}

fn softmax(dtype: DType, outer: usize, len: usize) -> Op {
    let x = tensor(dtype, &[outer, len]);
    SoftmaxOp { log: false, scale: 1.0, axis: Axis { outer, len, inner: 1 }, x, y: x, mixed: false }.into()
}

fn norm_backward(centered: bool, rows: usize, len: usize) -> Op {
    let (x, weight, scales) = (tensor(BF16, &[rows, len]), tensor(F32, &[len]), tensor(F32, &[rows]));
    let (means, dweight, dbias) = (centered.then_some(scales), Some(weight), centered.then_some(weight));
    NormBackwardOp { x, dy: x, residual: Some(x), weight, means, scales, dweight, dbias, dx: x }.into()
}

fn cross_entropy(dtype: DType, rows: usize, classes: usize) -> Op {
    let (logits, targets, loss) = (tensor(dtype, &[rows, classes]), tensor(I32, &[rows]), tensor(F32, &[rows]));
    CrossEntropyOp { ignores: false, ignore: 0, logits, targets, dloss: Some(loss), loss, dlogits: Some(logits) }.into()
}

fn reduce(function: Reduce, dtype: DType, [outer, len, inner]: [usize; 3]) -> Op {
    let (x, y) = (tensor(dtype, &[outer, len, inner]), if function == Reduce::ArgMax { I32 } else { dtype });
    ReduceOp { function, axis: Axis { outer, len, inner }, x, y: tensor(y, &[outer, inner]), mixed: false }.into()
}

fn embed(dtype: DType, len: usize, inner: usize) -> Op {
    let (x, indices, y) = (tensor(dtype, &[len, inner]), tensor(I32, &[512]), tensor(dtype, &[512, inner]));
    IndexSelectOp { axis: Axis { outer: 1, len, inner }, x, indices, y }.into()
}

fn top_k(dtype: DType, rows: usize, len: usize, k: usize) -> Op {
    TopKOp { x: tensor(dtype, &[rows, len]), values: tensor(dtype, &[rows, k]), indices: tensor(I32, &[rows, k]) }
        .into()
}

fn sample(rows: usize, vocabulary: usize) -> Op {
    let (logits, uniform, y) = (tensor(F32, &[rows, vocabulary]), tensor(F32, &[rows]), tensor(I32, &[rows]));
    let [temperature, top_k, top_p, min_p] = [uniform, y, uniform, uniform].map(Input::Tensor);
    SampleOp { logits, uniform, temperature, top_k, top_p, min_p, y }.into()
}

fn embed_backward(len: usize, inner: usize) -> Op {
    let (y, indices, x) = (tensor(F32, &[len, inner]), tensor(I32, &[8192]), tensor(F32, &[8192, inner]));
    IndexAddOp { axis: Axis { outer: 1, len, inner }, x, indices, y }.into()
}

fn project(format: QuantFormat, tokens: usize, [rows, cols]: [usize; 2]) -> Op {
    let weights = Weights { memory: ALIGNED, format, rows, cols, row_bytes: quant::packed_row_bytes(format, cols) };
    let (x, y) = (tensor(BF16, &[tokens, cols]), tensor(BF16, &[tokens, rows]));
    QuantMatmulOp { weights, precise: false, swiglu: false, eps: 0.0, x, norm: None, residual: None, y, bias: None }
        .into()
}

/// The first product of a layer of Qwen3-30B-A3B.
fn mix(format: QuantFormat, tokens: usize) -> Op {
    let (count, k, rows, cols) = (128, 8, 1536, 2048);
    let row_bytes = quant::packed_row_bytes(format, cols);
    let weights = Weights { memory: ALIGNED, format, rows: count * rows, cols, row_bytes };
    let (x, experts, y) =
        (tensor(BF16, &[tokens, cols]), tensor(I32, &[tokens, k]), tensor(BF16, &[tokens, k, rows / 2]));
    let (precise, swiglu, eps, [norm, shares, residual]) = (false, true, 0.0, [None; 3]);
    ExpertMatmulOp { weights, count, precise, swiglu, eps, x, norm, experts, shares, residual, y }.into()
}

/// x · wᵀ, into bf16.
fn linear(dtype: DType, [tokens, outputs, inputs]: [usize; 3]) -> Op {
    let (x, w) = (tensor(dtype, &[1, 1, tokens, inputs]), tensor(dtype, &[1, 1, outputs, inputs]));
    GemmOp::plain([x, w.t(), tensor(BF16, &[1, 1, tokens, outputs])]).into()
}

fn attend(dtype: DType, [batch, tokens, keys]: [usize; 3], [heads, kv_heads, dim]: [usize; 3]) -> Op {
    let (q, k) = (tensor(dtype, &[batch, tokens, heads, dim]), tensor(dtype, &[batch, keys, kv_heads, dim]));
    AttentionOp::plain(1.0, true, [q, k, k, q]).into()
}

fn differentiate(dtype: DType, [batch, tokens]: [usize; 2], [heads, kv_heads, dim]: [usize; 3]) -> Op {
    let (q, k) = (tensor(dtype, &[batch, tokens, heads, dim]), tensor(dtype, &[batch, tokens, kv_heads, dim]));
    let (scale, causal, window, lengths, query_starts, lse) = (1.0, true, 0, None, None, tensor(F32, &q.shape()[..3]));
    let ([y, dy, dq], [v, dk, dv]) = ([q; 3], [k; 3]);
    AttentionBackwardOp { scale, causal, window, q, k, v, lengths, query_starts, y, lse, dy, dq, dk, dv }.into()
}

fn attend_latent(heads: usize) -> Op {
    let (q, k) = (tensor(BF16, &[64, 1, heads, 576]), tensor(BF16, &[64, 4096, 1, 576]));
    let (v, y) = (k.narrow(3, 0, 512).unwrap(), tensor(BF16, &[64, 1, heads, 512]));
    AttentionOp { v_dim: 512, ..AttentionOp::plain(1.0, true, [q, k, v, y]) }.into()
}

fn convolve(channels: usize, side: usize, size: usize, groups: usize) -> Op {
    let window = Window { pads: [size / 2; 2], ..Window::sliding([size; 2]) };
    let (x, w) = (tensor(F32, &[64, channels, side, side]), tensor(F32, &[channels, channels / groups, size, size]));
    let convolution = Convolution { window, groups, tf32: false, search: false };
    ConvOp { convolution, relu: false, x, w, bias: None, residual: None, y: x }.into()
}

fn pool(mode: PoolMode, [side, pooled]: [usize; 2], size: usize) -> Op {
    let window = Window { strides: [2; 2], ..Window::sliding([size; 2]) };
    PoolOp { mode, window, x: tensor(F32, &[64, 64, side, side]), y: tensor(F32, &[64, 64, pooled, pooled]) }.into()
}

fn rows() -> Vec<(&'static str, Op)> {
    let (hidden, image) = (tensor(BF16, &[8192 * 3072]), tensor(F16, &[64, 256, 56 * 56]));
    let (residual, gains) = (tensor(BF16, &[8192, 768]), tensor(F32, &[768]));
    let (up, down, q4) = ([28_672, 4096], [4096, 14_336], QuantFormat::Q4K);
    vec![
        ("GPT-2: GELU", UnaryOp { function: Unary::GeluTanh, x: hidden, y: hidden }.into()),
        ("GPT-2: a bias", add_bias(BF16, 8192, 2304)),
        ("BERT: the bias of 30,522 logits", add_bias(F16, 512, 30_522)),
        ("ResNet-50: to channels last", CopyOp { x: image.t(), y: tensor(F16, &[64, 56 * 56, 256]) }.into()),
        ("Llama 3 8B: RMS norm", norm(false, BF16, 4096, 4096)),
        ("Llama 3 70B: RMS norm in f32", norm(false, F32, 4096, 8192)),
        ("Qwen3: the norm of a head", norm(false, BF16, 131_072, 128)),
        ("BERT: layer norm", norm(true, F32, 4096, 768)),
        ("Stable Diffusion: group norm", norm(true, F16, 64, 40_960)),
        (
            "GPT-2: layer norm with f32 weights",
            NormOp { mixed: true, ..NormOp::plain(true, 1e-5, residual, gains, residual) }.into(),
        ),
        ("GPT-2: the gradients of layer norm", norm_backward(true, 8192, 768)),
        ("Llama 3 8B: the gradients of RMS norm", norm_backward(false, 8192, 4096)),
        ("GPT-2: cross-entropy", cross_entropy(BF16, 8192, 50_257)),
        ("ResNet-50: cross-entropy", cross_entropy(F32, 256, 1000)),
        ("Llama 3: softmax of the logits", softmax(F32, 64, 128_256)),
        ("GPT-2: softmax of the logits", softmax(BF16, 8192, 50_257)),
        ("GPT-2: softmax of the scores", softmax(BF16, 98_304, 1024)),
        ("ViT: softmax of the scores", softmax(F16, 151_296, 197)),
        ("Mixtral: softmax of the router", softmax(F32, 4096, 8)),
        ("GPT-2: argmax of the logits", reduce(Reduce::ArgMax, F16, [64, 50_257, 1])),
        ("GPT-2: the gradient of a bias", reduce(Reduce::Sum, BF16, [1, 8192, 3072])),
        ("Qwen3-MoE: the sum of 8 experts", reduce(Reduce::Sum, BF16, [4096, 8, 2048])),
        ("Llama 3 8B: embeddings in f32", embed(F32, 128_256, 4096)),
        ("GPT-2: embeddings", embed(BF16, 50_257, 768)),
        ("GPT-2: the gradient of the embeddings", embed_backward(50_257, 768)),
        ("Qwen3-MoE: the router's 8 experts", top_k(F32, 4096, 128, 8)),
        ("Llama 3: the 50 likeliest tokens", top_k(F32, 64, 128_256, 50)),
        ("Llama 3: sampling", sample(64, 128_256)),
        ("Llama 3 8B Q4_K: 1 token", project(q4, 1, up)),
        ("Llama 3 8B Q4_K: 4 tokens", project(q4, 4, up)),
        ("Llama 3 8B Q4_K: 8 tokens", project(q4, 8, up)),
        ("Llama 3 8B Q4_K: 16 tokens", project(q4, 16, up)),
        ("Llama 3 8B Q4_K: 64 tokens, down", project(q4, 64, down)),
        ("Llama 3 8B Q4_K: 512 tokens", project(q4, 512, up)),
        ("Llama 3 8B Q6_K: 1 token, down", project(QuantFormat::Q6K, 1, down)),
        ("Llama 3 8B F16: 1 token", project(QuantFormat::F16, 1, up)),
        ("Llama 3 8B F16: 512 tokens", project(QuantFormat::F16, 512, up)),
        ("Qwen3-MoE: the router, 64 tokens", project(QuantFormat::F32, 64, [128, 2048])),
        ("Qwen3-MoE Q4_K: experts, 1 token", mix(q4, 1)),
        ("Qwen3-MoE Q4_K: experts, 64 tokens", mix(q4, 64)),
        ("Qwen3-MoE Q4_K: experts, 4,096 tokens", mix(q4, 4096)),
        ("Qwen3-MoE BF16: experts, 1 token", mix(QuantFormat::BF16, 1)),
        ("Qwen3-MoE BF16: experts, 4,096 tokens", mix(QuantFormat::BF16, 4096)),
        ("Llama 3 8B: decoding", attend(F16, [16, 1, 4096], [32, 8, 128])),
        ("Llama 3 8B: prefill", attend(F16, [1, 4096, 4096], [32, 8, 128])),
        ("Gemma 2: prefill", attend(BF16, [2, 4096, 4096], [16, 8, 256])),
        ("GPT-2: prefill", attend(BF16, [8, 1024, 1024], [12, 12, 64])),
        ("MiniLM: attention in f32", attend(F32, [32, 128, 128], [12, 12, 32])),
        ("DeepSeek-V3: latent attention", attend_latent(128)),
        ("Llama 3 8B: attention's gradients", differentiate(BF16, [4, 4096], [32, 8, 128])),
        ("GPT-2: attention's gradients", differentiate(BF16, [8, 1024], [12, 12, 64])),
        ("GPT-2: the head, with no library", linear(BF16, [8192, 50_257, 768])),
        ("Llama 3 8B FP8: 64 tokens, with no library", linear(DType::F8E4M3, [64, 28_672, 4096])),
        ("Qwen3-MoE: the router, with no library", linear(BF16, [4096, 128, 2048])),
        ("ResNet-18: a convolution, with no library", convolve(128, 28, 3, 1)),
        ("ConvNeXt: a depthwise convolution", convolve(192, 28, 7, 192)),
        ("ResNet-18: max pooling", pool(PoolMode::Max, [113, 56], 3)),
        ("ResNet-18: the global average", pool(PoolMode::AverageIncludePad, [7, 1], 7)),
    ]
}

/// Finds a route's main kernel.
struct Main<'a>(&'a Card);

impl Visitor for Main<'_> {
    type Output = Entry;

    fn visit(self, work: &impl Planned) -> Entry {
        let route = work.choose(self.0);
        assert!(route.kernel().module.target_for(self.0.architecture).is_some(), "{}", route.kernel().label);
        assert!(route.group() <= self.0.max_group, "{}", route.kernel().label);
        route.kernel()
    }
}

#[test]
fn real_models_take_the_routes_of_the_table() {
    let mut table = String::new();
    for (name, op) in rows() {
        let mut routes: Vec<(&str, String)> = Vec::new();
        for (card_name, card) in cards() {
            let route = dispatch(&op, Main(&card)).unwrap().label;
            match routes.iter_mut().find(|(known, _)| *known == route) {
                Some((_, cards)) => *cards += &format!(" {card_name}"),
                None => routes.push((route, card_name.into())),
            }
        }
        for (line, (route, cards)) in routes.iter().enumerate() {
            let cards = if routes.len() == 1 { "all" } else { cards };
            table += &format!("{:52}{route:41} {cards}\n", if line == 0 { name } else { "" });
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/backends/gpu/families/routes.txt");
    if std::env::var_os("GRAL_BLESS").is_some() {
        std::fs::write(path, &table).unwrap();
    }
    let pinned = std::fs::read_to_string(path).unwrap();
    assert!(pinned.lines().eq(table.lines()), "the routes are now:\n{table}");
}

/// The rows of `gral bench models` that multiply matrices, as they go with no vendor's library. One token's products are
/// matrix-vector ones, which the weights' bytes bound.
#[test]
fn models_rows_take_amds_matrix_cores() {
    let (llama, gpt2, up) = ([32, 8, 128], [12, 12, 64], [28_672, 4096]);
    let attentions = [
        ([4, 4096, 4096], llama),
        ([1, 32_768, 32_768], llama),
        ([1, 512, 16_384], llama),
        ([2, 4096, 4096], [16, 8, 256]),
        ([8, 1024, 1024], gpt2),
        ([64, 197, 197], gpt2),
        ([1, 4608, 4608], [24, 24, 128]),
        ([1, 1, 4096], llama),
        ([1, 1, 131_072], llama),
        ([16, 1, 4096], llama),
        ([64, 1, 2048], llama),
        ([256, 1, 1024], llama),
        ([32, 1, 2048], [32, 32, 128]),
        ([64, 1, 2048], [64, 8, 64]),
        ([16, 4, 4096], llama),
    ];
    let mut ops: Vec<_> = attentions.map(|(sizes, heads)| attend(BF16, sizes, heads)).into();
    ops.extend([16, 128].map(attend_latent));
    ops.extend([differentiate(BF16, [4, 4096], llama), differentiate(BF16, [8, 1024], gpt2)]);
    ops.extend([8, 32, 64, 128, 256, 1024, 4096].map(|tokens| project(QuantFormat::Q4K, tokens, up)));
    ops.push(project(QuantFormat::Q4K, 64, [4096, 14_336]));
    ops.extend([64, 4096].map(|tokens| mix(QuantFormat::BF16, tokens)));
    ops.extend([16, 256].map(|tokens| linear(BF16, [tokens, 28_672, 4096])));
    ops.extend([2304, 3072, 50_257].map(|outputs| linear(BF16, [8192, outputs, 768])));
    ops.extend([64, 4096].map(|tokens| linear(DType::F8E4M3, [tokens, 28_672, 4096])));
    for (name, card) in cards().into_iter().filter(|(name, _)| matches!(*name, "gfx942" | "gfx1201")) {
        for (row, op) in ops.iter().enumerate() {
            let kernel = dispatch(op, Main(&card)).unwrap();
            // RDNA 2 runs every module of AMD's but those. CI reads their code for the instructions.
            assert!(kernel.module.target_for(Amd(0x1030)).is_none(), "row {row} takes {} on {name}", kernel.label);
        }
    }
}

#[test]
fn tensor_cores_go_before_libraries_where_they_are_faster() {
    let h200 = card(Cuda(90), 32, 132, 227, 60);
    let ahead = |dtype, sizes: [usize; 3]| {
        let Op::Gemm(op) = linear(dtype, sizes) else { unreachable!() };
        let op = GemmOp { bias: Some(tensor(BF16, &[sizes[1]])), ..op };
        [gemm::goes_before_libraries(&h200, &op), gemm::goes_before_plain_libraries(&h200, &op)]
    };
    assert_eq!(ahead(BF16, [16, 1280, 5120]), [false, false]);
    assert_eq!(ahead(BF16, [8192, 2304, 768]), [false, true]);
    assert_eq!(ahead(BF16, [8192, 50_257, 768]), [true, true]);
    assert_eq!(ahead(DType::F8E4M3, [16, 4096, 14_336]), [true, true]);
    assert_eq!(ahead(DType::F8E4M3, [4096, 4096, 14_336]), [false, true]);
}

/// What `Queue::run` relies on when a driver allows a kernel only small groups.
#[test]
fn every_route_keeps_to_a_card_with_small_groups() {
    for (max_group, (_, op)) in
        [1, 8, 48, 192].into_iter().flat_map(|group| rows().into_iter().map(move |row| (group, row)))
    {
        let mut card = card(OpenCl, 32, 4, 32, 1);
        card.limits.max_group = max_group;
        assert!(dispatch(&op, Main(&card)).is_some());
    }
}
