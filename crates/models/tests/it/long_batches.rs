//! Long sequences of unequal lengths, which must decode together as each does alone.
//!
//! A GPU splits each sequence's keys into a number of parts that depends on its length, and merges them through scratch
//! memory that the whole batch shares. Short sequences, or equal ones, never show a fault in that.

use gral::Device;
use gral_models::decoder::Precision;
use gral_models::engine::{Engine, Options, Request};
use gral_models::files::{Folder, Source};
use gral_models::text::Tokenizer;
use gral_testing::{Outcome, Test};

use crate::answers::{Keep, ample, serve, upload};
use crate::devices::{on_each, on_gpus};
use crate::quantized::{self, Q4_K_M};
use crate::support::{SMOLLM2, SMOLLM2_WEIGHTS, copy_of_tiny_llama, real_folder};

/// The second passes 1,024 while it decodes, and the third 256.
const LENGTHS: [usize; 5] = [1400, 1015, 250, 520, 70];
const STEPS: usize = 24;

pub fn all() -> Vec<Test> {
    let groups = [
        on_each(&[], tiny_sequences_decode_together_as_alone),
        on_gpus(&[&SMOLLM2_WEIGHTS], smollm2_sequences_decode_together_as_alone),
        on_gpus(&[&Q4_K_M], q4_k_m_sequences_decode_together_as_alone),
    ];
    groups.into_iter().flatten().collect()
}

fn tiny_sequences_decode_together_as_alone(device: &Device) -> Outcome {
    let folder = copy_of_tiny_llama()?;
    let path = folder.path().join("config.json");
    let mut config: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    config["max_position_embeddings"] = 2048.into();
    std::fs::write(path, config.to_string())?;
    let prompts = LENGTHS.map(|length| (0..length).map(|index| ((index * index + length) % 89) as u32).collect());
    compare(device, &Source::Folder(Folder::local(folder.path())), &prompts, Precision::Exact)
}

fn smollm2_sequences_decode_together_as_alone(device: &Device) -> Outcome {
    compare_on_text(device, &Source::Folder(real_folder(SMOLLM2)?))
}

fn q4_k_m_sequences_decode_together_as_alone(device: &Device) -> Outcome {
    compare_on_text(device, &Source::File(quantized::smollm2("q4_k_m")?))
}

fn compare_on_text(device: &Device, source: &Source) -> Outcome {
    let tokenizer = Tokenizer::open(source)?;
    let mut prompts = Vec::new();
    for (length, goods) in LENGTHS.into_iter().zip(["apples", "letters", "bricks", "lamps", "horses"]) {
        let line = |day| format!("On day {day} the ship brought {} {goods}.\n", day * length % 97);
        let mut tokens = tokenizer.encode_raw(&(1..150).map(line).collect::<String>())?;
        assert!(tokens.len() >= length);
        tokens.truncate(length);
        prompts.push(tokens);
    }
    [Precision::Exact, Precision::Fast].into_iter().try_for_each(|it| compare(device, source, &prompts, it))
}

fn compare(device: &Device, source: &Source, prompts: &[Vec<u32>], precision: Precision) -> Outcome {
    let stream = device.stream()?;
    let model = upload(&stream, source, precision)?;
    let run = |requests: &[Request]| {
        let options = Options { stop_tokens: Vec::new(), ..ample(&model, &stream, requests) };
        serve(&mut Engine::new(&model, &stream, options)?, requests, Keep::Logits)
    };
    let together = run(&prompts.iter().map(|prompt| Request::greedy(prompt, STEPS)).collect::<Vec<_>>())?;

    // SmolLM2's logits span about 40. A fast product rounds its inputs in a way that depends on the batch.
    let tolerance = if precision == Precision::Exact { 0.005 } else { 1.5 };
    let mut largest = 0f32;
    for (prompt, answer) in prompts.iter().zip(&together) {
        let mut step = 0;
        while step < STEPS {
            let alone = run(&[Request::greedy(&[prompt, &answer.tokens[..step]].concat(), STEPS - step)])?.remove(0);
            for (token, expected) in alone.tokens.iter().zip(alone.logits) {
                let (place, taken) =
                    (format!("{precision:?}, step {step} after {} tokens", prompt.len()), answer.tokens[step]);
                for (got, expected) in answer.logits[step].iter().zip(expected) {
                    assert!((got - expected).abs() <= tolerance, "{place}: a logit is {got} for {expected}");
                    largest = largest.max((got - expected).abs());
                }
                step += 1;
                if taken != *token {
                    assert_eq!(precision, Precision::Fast, "{place}: token {taken} for {token}");
                    // Rounding settled a near tie the other way, so the lone sequence starts again from the batch's text.
                    break;
                }
            }
        }
    }
    eprintln!("{precision:?} on {}: the logits differ by up to {largest}", device.id());
    Ok(())
}
