//! The work that real models spend their time on.

use gral::DType::{BF16, F16, F32, I64};

use super::epilogue::Epilogue;
use super::{Sampling, Workload};
use crate::generate::data::{Data, NORMAL};
use crate::generate::spec::{Layout, Spec, rtol};
use crate::ops::{self, gemm, index, quant};

/// Batch, queries, keys, heads, key heads, head size, and 1 if causal. 32 and 8 heads of 128 are Llama 3 8B's.
const ATTENTION: &[(&str, [usize; 7])] = &[
    ("prefill_4k", [4, 4096, 4096, 32, 8, 128, 1]),
    ("prefill_32k", [1, 32768, 32768, 32, 8, 128, 1]),
    ("prefill_chunk", [1, 512, 16384, 32, 8, 128, 1]),
    ("prefill_dim256", [2, 4096, 4096, 16, 8, 256, 1]),
    ("gpt2_attention", [8, 1024, 1024, 12, 12, 64, 1]),
    ("vit_attention", [64, 197, 197, 12, 12, 64, 0]),
    ("dit_attention", [1, 4608, 4608, 24, 24, 128, 0]),
    ("decode_1x4k", [1, 1, 4096, 32, 8, 128, 1]),
    ("decode_1x128k", [1, 1, 131_072, 32, 8, 128, 1]),
    ("decode_16x4k", [16, 1, 4096, 32, 8, 128, 1]),
    ("decode_64x2k", [64, 1, 2048, 32, 8, 128, 1]),
    ("decode_256x1k", [256, 1, 1024, 32, 8, 128, 1]),
    ("decode_mha_32x2k", [32, 1, 2048, 32, 32, 128, 1]),
    ("decode_dim64_64x2k", [64, 1, 2048, 64, 8, 64, 1]),
    ("verify_16x4x4k", [16, 4, 4096, 32, 8, 128, 1]),
];

/// Tokens, and the rows and columns of a Q4_K matrix: Llama 3 8B's gate and up projections together, or its down one.
const Q4: &[(&str, [usize; 3])] = &[
    ("q4_1", [1, 28672, 4096]),
    ("q4_8", [8, 28672, 4096]),
    ("q4_32", [32, 28672, 4096]),
    ("q4_64", [64, 28672, 4096]),
    ("q4_128", [128, 28672, 4096]),
    ("q4_256", [256, 28672, 4096]),
    ("q4_1024", [1024, 28672, 4096]),
    ("q4_4096", [4096, 28672, 4096]),
    ("q4_down_64", [64, 4096, 14336]),
];

/// Tokens, outputs, inputs, and then 0 for the product alone, 1 with a bias, or 2 with a bias and a tanh GELU. The first
/// two are Llama 3 8B's, and the rest GPT-2's.
const LINEAR: &[(&str, [usize; 4])] = &[
    ("linear_16", [16, 28672, 4096, 0]),
    ("linear_256", [256, 28672, 4096, 0]),
    ("linear_bias", [8192, 2304, 768, 1]),
    ("linear_bias_gelu", [8192, 3072, 768, 2]),
    ("linear_odd_head", [8192, 50257, 768, 0]),
];

/// Batch, channels, the image's side, filters, the window's side, stride and groups: of a ResNet, a ConvNeXt and a ViT.
const CONV: &[(&str, [usize; 7])] = &[
    ("conv_3x3", [64, 128, 56, 128, 3, 1, 1]),
    ("conv_depthwise", [64, 192, 56, 192, 7, 1, 192]),
    ("conv_patches", [64, 3, 224, 768, 16, 16, 1]),
];

/// Tokens, vocabulary and width, as in training GPT-2.
const EMBEDDING_BACKWARD: &[(&str, [usize; 3])] = &[("embedding_backward", [8192, 50304, 768])];

/// Each row's first `shrunk` sizes are divided by `shrink`.
pub fn all(shrink: usize) -> Vec<Workload> {
    fn family<const N: usize>(
        kind: &str,
        rows: &[(&str, [usize; N])],
        [shrunk, shrink]: [usize; 2],
        build: fn([usize; N]) -> Workload,
    ) -> Vec<Workload> {
        let row = |&(name, mut sizes): &(&str, [usize; N])| {
            sizes[..shrunk].iter_mut().for_each(|size| *size = size.div_ceil(shrink));
            let shape = Some(format!("{kind} {}", sizes.map(|size| size.to_string()).join(" ")));
            Workload { name: name.into(), shape, ..build(sizes) }
        };
        rows.iter().map(row).collect()
    }
    let families = [
        family("attention", ATTENTION, [3, shrink], attention),
        family("q4", Q4, [2, shrink], q4),
        family("linear", LINEAR, [2, shrink], linear),
        family("conv", CONV, [1, shrink], conv),
        family("embedding_backward", EMBEDDING_BACKWARD, [2, shrink], embedding_backward),
    ];
    families.into_iter().flatten().collect()
}

/// The row of `spec`, which does the product of `factors` multiply-adds.
fn row(spec: Spec, sampling: Sampling, factors: &[usize]) -> Workload {
    Workload::new("", spec.work(factors), sampling)
}

fn attention([batch, queries, keys, heads, kv_heads, dim, causal]: [usize; 7]) -> Workload {
    let lengths = vec![keys as i64; batch];
    let spec = ops::attention::spec::attention([BF16; 2], [queries, heads, kv_heads, dim], keys, &lengths);
    // A mean over thousands of keys is small, so the tolerance goes by the answer alone.
    let spec = spec.param("causal", causal == 1).spread(3.0 * rtol(BF16), 0.0);
    let pairs = queries * keys - causal * queries * (queries - 1) / 2;
    row(spec, Sampling::Heads, &[2, batch, heads, pairs, dim])
}

fn q4([tokens, rows, cols]: [usize; 3]) -> Workload {
    let spec = quant::product("q4_k", [rows, cols, tokens], [BF16; 2], 0);
    row(spec, Sampling::Windows("w:r. x:t. y:tr"), &[tokens, rows, cols])
}

fn linear([tokens, outputs, inputs, fused]: [usize; 4]) -> Workload {
    // With such weights the products are about 1, where a bias and a GELU show.
    let weights = Data::Random(1.0 / (inputs as f64).sqrt());
    let spec = gemm::gemm([BF16; 2], &[], [tokens, outputs, inputs]).param("transpose_b", true);
    let spec = spec.input("b", BF16, &[outputs, inputs], weights).spread(1e-4, 1.0);
    let (epilogue, factors) =
        ([None, Some(Epilogue::Bias), Some(Epilogue::BiasGelu)][fused], &[tokens, outputs, inputs]);
    if epilogue.is_none() {
        return row(spec, Sampling::Windows("a:m. b:n. c:mn"), factors);
    }
    // The product is rounded before the bias is added, and the two may cancel.
    let spec = spec.input("bias", BF16, &[outputs], NORMAL).spread(rtol(BF16), 1.0);
    Workload { epilogue, ..row(spec, Sampling::Windows("a:m. b:n. bias:n c:mn"), factors) }
}

fn conv([batch, channels, side, filters, window, stride, groups]: [usize; 7]) -> Workload {
    let (w, pad) = ([filters, channels / groups, window, window], if stride == 1 { window / 2 } else { 0 });
    let [spec, ..] = ops::conv::conv(F16, [batch, channels, side, side], w, [[pad; 2], [stride; 2], [1; 2]]);
    let factors = [&spec.operand("y").shape[..], &w[1..]].concat();
    // Some of the filters are a convolution of their own only where there is one group.
    let axes = if groups == 1 { "x:n... w:k... y:nk.." } else { "x:n... y:n..." };
    row(spec.lay_all(Layout::Nhwc), Sampling::Windows(axes), &factors)
}

fn embedding_backward([tokens, vocabulary, width]: [usize; 3]) -> Workload {
    // As in text, a token is about as frequent as the reciprocal of its rank, so a row sums up to hundreds of terms.
    let id = |token: usize| (vocabulary as f64).powf((token * 7919 % tokens) as f64 / tokens as f64) as i64 - 1;
    let spec = index::indexed("index_add", [F32, I64], &[vocabulary, width], 0, tokens);
    let spec = spec.holding("indices", Data::Integers((0..tokens).map(id).collect())).spread(1e-4, 1.0);
    row(spec, Sampling::Windows("x:.c y:.c"), &[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A window that is cut wrongly would fail on a correct device.
    #[test]
    fn every_row_passes_at_a_small_size() {
        let stream = gral::Device::open("cpu").and_then(|device| device.stream()).unwrap();
        let uneven = attention([2, 9, 40, 6, 2, 16, 1]);
        for workload in all(128).into_iter().chain([uneven]) {
            assert_eq!(workload.check(&stream, 0).err().map(|failure| failure.to_string()), None, "{}", workload.name);
        }
    }

    #[test]
    fn a_small_fault_in_a_long_attention_or_in_an_epilogue_shows() {
        let stream = gral::Device::open("cpu").and_then(|device| device.stream()).unwrap();
        let attention = attention([1, 1, 16384, 4, 1, 64, 1]);
        let mut prepared = attention.check(&stream, 0).unwrap();
        let lengths = prepared.resident.slots.get_mut("length").unwrap();
        stream.fill(15 * 1024, lengths.view_mut().unwrap()).unwrap();
        prepared.launch().unwrap();
        assert!(prepared.check_heads(0).is_err(), "a sixteenth of the keys was dropped");

        let (with_gelu, without) = (linear([8, 64, 768, 2]), linear([8, 64, 768, 1]));
        let mut prepared = without.check(&stream, 0).unwrap();
        prepared.workload = &with_gelu;
        assert!(prepared.check_window("a:m. b:n. bias:n c:mn", 0).is_err(), "the GELU was dropped");
    }
}
