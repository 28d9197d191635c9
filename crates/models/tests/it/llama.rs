//! Llama against transformers: a tiny model that is committed, and SmolLM2.

use gral::Device;
use gral_models::decoder::Precision;
use gral_models::engine::Request;
use gral_models::files::Source;
use gral_models::text::Tokenizer;
use gral_testing::{Outcome, Test};

use crate::answers::{alone, alone_in_chunks, upload};
use crate::devices::{is_slow, on_each};
use crate::gguf_writer::{Tensor, tiny_gguf};
use crate::quantized::{self, QUANTIZER};
use crate::support::{
    SMOLLM2, SMOLLM2_WEIGHTS, Smollm2Reference, assert_close, every, real_folder, reference, tiny_llama,
};

pub fn all() -> Vec<Test> {
    let groups = [
        on_each(&[], tiny_model_matches_in_chunks_of_any_size),
        on_each(&[], tiny_gguf_of_mixed_types_matches),
        on_each(&[&SMOLLM2_WEIGHTS], smollm2_gets_the_tokens_of_transformers),
        on_each(&[&SMOLLM2_WEIGHTS, &QUANTIZER], quantized_smollm2_is_close_to_its_dequantized_weights),
    ];
    groups.into_iter().flatten().collect()
}

#[derive(serde::Deserialize)]
pub struct TinyCase {
    pub ids: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logits: Vec<f32>,
}

fn check_tiny_model(device: &Device, source: &Source, chunk: usize) -> Outcome {
    let stream = device.stream()?;
    let (exact, fast) = (upload(&stream, source, Precision::Exact)?, upload(&stream, source, Precision::Fast)?);
    for case in reference::<Vec<TinyCase>>("tiny-llama.json")? {
        let answer = alone_in_chunks(&exact, &stream, &Request::greedy(&case.ids, 20), chunk)?;
        assert_close(&answer.logits[0], &case.logits, 1e-4);
        assert_eq!(answer.tokens, case.tokens);
        assert_close(
            &alone_in_chunks(&fast, &stream, &Request::greedy(&case.ids, 1), chunk)?.logits[0],
            &case.logits,
            0.1,
        );
    }
    Ok(())
}

fn tiny_model_matches_in_chunks_of_any_size(device: &Device) -> Outcome {
    [1, 23, 512].into_iter().try_for_each(|chunk| check_tiny_model(device, &Source::Folder(tiny_llama()), chunk))
}

fn tiny_gguf_of_mixed_types_matches(device: &Device) -> Outcome {
    let mut file = tiny_gguf()?;
    for name in ["blk.0.attn_v.weight", "blk.0.ffn_up.weight", "blk.1.attn_k.weight", "blk.1.ffn_gate.weight"] {
        let tensor = file.tensor(name);
        let values = tensor.bytes.as_chunks().0.iter().map(|&bytes| half::f16::from_le_bytes(bytes).to_f32());
        *tensor = Tensor { shape: tensor.shape.clone(), ..Tensor::floats(&values.collect::<Vec<_>>()) };
    }
    let folder = tempfile::tempdir()?;
    check_tiny_model(device, &file.save(folder.path())?, 512)
}

fn smollm2_gets_the_tokens_of_transformers(device: &Device) -> Outcome {
    let Smollm2Reference { cases, stride, logits } = reference("smollm2.json")?;
    let stream = device.stream()?;
    let model = upload(&stream, &Source::Folder(real_folder(SMOLLM2)?), Precision::Exact)?;
    let cases = if is_slow(device) { &cases[..1] } else { &cases };
    for (index, case) in cases.iter().enumerate() {
        let answer = alone(&model, &stream, &Request::greedy(&case.ids, case.limit))?;
        if index == 0 {
            assert_close(&every(stride, &answer.logits[0]), &logits["f32"], 1e-3);
        }
        assert_eq!(answer.tokens, case.tokens, "{}", case.prompt);
    }
    Ok(())
}

fn quantized_smollm2_is_close_to_its_dequantized_weights(device: &Device) -> Outcome {
    let Smollm2Reference { cases, stride, logits } = reference("smollm2.json")?;
    let stream = device.stream()?;
    for kind in &quantized::KINDS[usize::from(is_slow(device))..] {
        let source = Source::File(quantized::smollm2(kind)?);
        let tokenizer = Tokenizer::open(&source)?;
        let prompt = tokenizer.encode_chat(&cases[0].prompt)?;
        // The last token is read alone, since one row takes other kernels than many.
        for precision in [Precision::Fast, Precision::Exact] {
            let model = upload(&stream, &source, precision)?;
            let got = alone_in_chunks(&model, &stream, &Request::greedy(&prompt, 7), prompt.len() - 1)?;
            // `quantized` bounds what the fast products' rounding costs.
            if precision == Precision::Exact {
                assert_close(&every(stride, &got.logits[0]), &logits[*kind], 0.01);
            }
            let mut text = tokenizer.text_after(&prompt)?;
            let answer = got.tokens.iter().map(|&token| text.push(token)).collect::<Result<String, _>>()?;
            assert_eq!(answer, "The capital of France is Paris.", "{kind}, {precision:?}");
        }
    }
    Ok(())
}
