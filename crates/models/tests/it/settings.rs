//! A tensor or a setting that changes a model's answer is applied, or refused by name.

use gral::Device;
use gral_models::bert::Embedder;
use gral_models::decoder::{Checkpoint, Config, Generation, History, Precision};
use gral_models::engine::Request;
use gral_models::resnet::Classifier;
use gral_testing::{Outcome, Test, tests};
use half::f16;
use serde_json::{Value, json};

use crate::answers::{alone, upload};
use crate::folders::Files;
use crate::gguf_writer::{Gguf, Tensor, tiny_gguf};
use crate::support::{assert_close, assert_refused, copy_of_tiny_llama};

pub fn all() -> Vec<Test> {
    tests![
        llama_refuses_what_it_would_not_apply,
        rope_settings_are_read_as_in_transformers,
        a_tied_model_keeps_a_head_of_its_own,
        generation_settings_change_the_choice,
        the_ropes_attn_factor_scales_queries_and_keys,
        q4_1_and_q5_1_keep_their_values,
        bert_refuses_what_it_would_not_apply,
        sentence_settings_change_the_tokens,
        sentence_settings_change_the_vector,
        timms_arguments_are_refused_unless_they_change_nothing,
    ]
}

const SHARD: &str = "model-00002-of-00002.safetensors";
const SENTENCE: &str = "sentence_bert_config.json";
const SENTENCE_MODEL: &str = "config_sentence_transformers.json";

fn llama() -> Outcome<Files> {
    copy_of_tiny_llama().map(Files)
}

fn llama_config(file: &str, keys: Value) -> Outcome<Config> {
    Ok(Checkpoint::open(&llama()?.set(file, keys)?.source())?.config().clone())
}

fn logits(source: &gral_models::files::Source) -> Outcome<Vec<f32>> {
    let stream = Device::open("cpu")?.stream()?;
    Ok(alone(&upload(&stream, source, Precision::Exact)?, &stream, &Request::greedy(&[5, 9, 30, 2], 1))?
        .logits
        .remove(0))
}

/// The likeliest token once `generation` has changed the logits, which are the second row of two.
fn choose(generation: &Generation, logits: [f32; 4], tokens: &[u32], prompt: usize, stops: &[u32]) -> Outcome<usize> {
    let stream = Device::open("cpu")?.stream()?;
    let mut rows = stream.upload(&[logits, logits].concat())?;
    generation.apply(&stream, rows.view_mut([2, 4])?, &[History { row: 1, tokens, prompt }], stops)?;
    let rows = stream.download(&rows)?;
    assert_eq!(rows[..4], logits);
    Ok((0..4).fold(0, |best, token| if rows[4 + token] > rows[4 + best] { token } else { best }))
}

fn gguf_logits(file: &Gguf) -> Outcome<Vec<f32>> {
    logits(&file.save(tempfile::tempdir()?.path())?)
}

fn llama_refuses_what_it_would_not_apply() -> Outcome {
    for (file, key, value) in [
        ("config.json", "quantization_config", json!({"quant_method": "fp8"})),
        ("config.json", "partial_rotary_factor", json!(0.5)),
        ("config.json", "rope_parameters", json!({"full_attention": {"rope_theta": 5}})),
        ("config.json", "sliding_window", json!(16)),
        ("config.json", "is_causal", json!(false)),
        ("generation_config.json", "num_beams", json!(4)),
        ("generation_config.json", "forced_eos_token_id", json!(0)),
        ("generation_config.json", "stop_strings", json!(["\n"])),
    ] {
        assert_refused(Checkpoint::open(&llama()?.set(file, json!({key: value}))?.source()), key);
    }
    assert_refused(Checkpoint::open(&llama()?.write("adapter_config.json", "{}")?.source()), "adapter_config.json");
    let with =
        |name| -> Outcome<_> { Ok(Checkpoint::open(&llama()?.add_tensors(SHARD, &[(name, vec![8])])?.source())) };
    assert_refused(with("model.layers.0.self_attn.q_norm.weight")?, "q_norm.weight, which is not supported");
    with("model.layers.0.self_attn.rotary_emb.inv_freq")??;

    let mut scaled = tiny_gguf()?;
    scaled.tensors.insert("blk.0.ffn_up.scale".into(), Tensor::floats(&[2.0]));
    assert_refused(Checkpoint::open(&scaled.save(tempfile::tempdir()?.path())?), "blk.0.ffn_up.scale");
    Ok(())
}

fn rope_settings_are_read_as_in_transformers() -> Outcome {
    let frequencies = |keys| llama_config("config.json", keys).map(|config| config.rope.frequencies);
    let usual = frequencies(json!({}))?;
    assert_eq!(frequencies(json!({"rope_scaling": {}}))?, usual);
    let no_context =
        json!({"rope_type": "llama3", "rope_theta": 500, "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4});
    assert_eq!(frequencies(json!({"rope_parameters": no_context, "max_position_embeddings": 64}))?, usual);
    let longer = frequencies(json!({"rope_parameters": no_context}))?;
    assert_ne!(longer, usual);
    assert_eq!(frequencies(json!({"original_max_position_embeddings": 128}))?, longer);
    Ok(())
}

fn a_tied_model_keeps_a_head_of_its_own() -> Outcome {
    let files = llama()?;
    let untied = logits(&files.source())?;
    assert_eq!(logits(&files.set("config.json", json!({"tie_word_embeddings": true}))?.source())?, untied);
    Ok(())
}

fn generation_settings_change_the_choice() -> Outcome {
    const FILE: &str = "generation_config.json";
    let neutral = json!({"repetition_penalty": 1.0, "num_beams": 1, "do_sample": true, "bad_words_ids": null});
    assert!(llama_config(FILE, neutral)?.generation.is_plain());
    // The prompt is 0 1 0, and 1 ends the answer.
    let (positive, negative) = ([3.0, 4.0, 2.5, 1.0], [-2.0, -1.0, -1.5, -3.0]);
    for (keys, logits, sequence, token) in [
        (json!({"repetition_penalty": 1.5}), positive, &[0, 1, 0, 1][..], 1),
        (json!({"repetition_penalty": 2}), positive, &[0, 1, 0], 2),
        (json!({"repetition_penalty": 2}), negative, &[0, 1, 0], 2),
        (json!({"no_repeat_ngram_size": 2}), positive, &[0, 1, 0], 0),
        (json!({"no_repeat_ngram_size": 3}), positive, &[0, 1, 0], 1),
        (json!({"suppress_tokens": [0, 1]}), positive, &[0, 1, 0], 2),
        (json!({"begin_suppress_tokens": [1]}), positive, &[0, 1, 0], 0),
        (json!({"begin_suppress_tokens": [1]}), positive, &[0, 1, 0, 0], 1),
        (json!({"min_new_tokens": 1}), positive, &[0, 1, 0], 0),
        (json!({"min_new_tokens": 1}), positive, &[0, 1, 0, 0], 1),
        (json!({"min_length": 4}), positive, &[0, 1, 0], 0),
    ] {
        assert_eq!(choose(&llama_config(FILE, keys.clone())?.generation, logits, sequence, 3, &[1])?, token, "{keys}");
    }

    let mut file = tiny_gguf()?;
    file.float("general.sampling.penalty_repeat", 2.0).count("general.sampling.penalty_last_n", 1);
    let checkpoint = Checkpoint::open(&file.save(tempfile::tempdir()?.path())?)?;
    assert_eq!(choose(&checkpoint.config().generation, positive, &[0, 1], 2, &[])?, 0);
    Ok(())
}

fn the_ropes_attn_factor_scales_queries_and_keys() -> Outcome {
    let mut scaled = tiny_gguf()?;
    for name in ["blk.0.attn_q.weight", "blk.1.attn_q.weight"] {
        for value in scaled.tensor(name).bytes.as_chunks_mut().0 {
            *value = (f16::from_le_bytes(*value) * f16::from_f32(4.0)).to_le_bytes();
        }
    }
    assert_close(
        &gguf_logits(tiny_gguf()?.float("llama.rope.scaling.attn_factor", 2.0))?,
        &gguf_logits(&scaled)?,
        1e-4,
    );
    Ok(())
}

fn q4_1_and_q5_1_keep_their_values() -> Outcome {
    for (kind, levels) in [(3, 16), (7, 32)] {
        let (mut bytes, mut values) = (Vec::new(), Vec::new());
        for row in 0..96 {
            let quants: Vec<u8> = (0..32).map(|column| ((row + 7 * column + column / 16) % levels) as u8).collect();
            bytes.extend([0.125, -1.5].into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()));
            if kind == 7 {
                bytes.extend(
                    quants.iter().rev().fold(0, |bits, quant| (bits << 1) | u32::from(quant >> 4)).to_le_bytes(),
                );
            }
            bytes.extend((0..16).map(|index| (quants[index] & 15) | (quants[index + 16] << 4)));
            values.extend(quants.iter().map(|&quant| f32::from(quant) * 0.125 - 1.5));
        }
        let (mut packed, mut plain) = (tiny_gguf()?, tiny_gguf()?);
        *packed.tensor("output.weight") = Tensor { kind, shape: vec![96, 32], bytes, offset: None };
        *plain.tensor("output.weight") = Tensor { shape: vec![96, 32], ..Tensor::floats(&values) };
        let (got, expected) = (gguf_logits(&packed)?, gguf_logits(&plain)?);
        assert_eq!(got.len(), expected.len());
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{got:?} is not {expected:?}");
    }
    Ok(())
}

/// One layer of width 4, with 16 positions and mean pooling.
fn bert() -> Outcome<Files> {
    let files = Files::new()?.with_ascii_tokenizer()?;
    let config = json!({
        "model_type": "bert", "num_hidden_layers": 1, "hidden_size": 4, "intermediate_size": 4, "hidden_act": "gelu",
        "num_attention_heads": 2, "vocab_size": 127, "max_position_embeddings": 16, "type_vocab_size": 1,
        "layer_norm_eps": 1e-12,
    });
    let tables = [("word", 127), ("position", 16), ("token_type", 1)];
    let mut shapes =
        tables.map(|(name, rows)| (format!("embeddings.{name}_embeddings.weight"), vec![rows, 4])).to_vec();
    let parts = "attention.self.query attention.self.key attention.self.value attention.output.dense \
                 attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm";
    let layers = parts.split(' ').map(|part| format!("encoder.layer.0.{part}"));
    for layer in layers.chain(["embeddings.LayerNorm".into(), "pooler.dense".into()]) {
        shapes.push((format!("{layer}.weight"), vec![4; if layer.ends_with("Norm") { 1 } else { 2 }]));
        shapes.push((format!("{layer}.bias"), vec![4]));
    }
    files.write("config.json", config)?.add_tensors("model.safetensors", &shapes)?;
    std::fs::create_dir(files.0.path().join("pool"))?;
    files.write("modules.json", modules(&["Pooling"]))?.set("pool/config.json", json!({"pooling_mode": "mean"}))?;
    Ok(files)
}

fn modules(kinds: &[&str]) -> Value {
    kinds.iter().map(|kind| json!({"path": "pool", "type": format!("sentence_transformers.models.{kind}")})).collect()
}

fn embedder(files: &Files) -> anyhow::Result<Embedder> {
    Embedder::open(&Device::open("cpu")?.stream()?, &files.folder())
}

fn embed(files: &Files, text: &str) -> Outcome<Vec<f32>> {
    let stream = Device::open("cpu")?.stream()?;
    let embedder = Embedder::open(&stream, &files.folder())?;
    // The longer text makes the first one padded.
    Ok(embedder.embed(&stream, &[embedder.tokenize(text)?, embedder.tokenize("0123456789")?])?.remove(0))
}

fn bert_refuses_what_it_would_not_apply() -> Outcome {
    for (file, key, value) in [
        ("config.json", "quantization_config", json!({"load_in_8bit": true})),
        (SENTENCE, "transformer_task", json!("fill-mask")),
        (SENTENCE, "config_args", json!({"is_decoder": true})),
        (SENTENCE, "tokenizer_args", json!({"do_lower_case": false})),
        (SENTENCE_MODEL, "model_type", json!("SparseEncoder")),
    ] {
        assert_refused(embedder(bert()?.set(file, json!({key: value}))?), key);
    }
    assert_refused(embedder(bert()?.write("modules.json", modules(&["Normalize", "Pooling"]))?), "Normalize");
    assert_refused(embedder(bert()?.set("pool/config.json", json!({"pooling_mode": ["mean", "max"]}))?), "max");
    let extra = "encoder.layer.0.attention.self.distance_embedding.weight";
    assert_refused(embedder(bert()?.add_tensors("model.safetensors", &[(extra, vec![4])])?), extra);
    Ok(())
}

fn sentence_settings_change_the_tokens() -> Outcome {
    let seen = |files: &Files, text| -> Outcome<String> {
        Ok(embedder(files)?.tokenize(text)?.tokens.into_iter().filter_map(char::from_u32).collect())
    };
    let files = bert()?;
    assert_eq!(seen(files.write("tokenizer_config.json", r#"{"model_max_length": Infinity}"#)?, "ABCDEF")?, "ABCDEF");
    assert_eq!(seen(files.write("tokenizer_config.json", json!({"model_max_length": 4}))?, "ABCDEF")?, "ABCD");
    assert_eq!(seen(files.set(SENTENCE, json!({"max_seq_length": 5}))?, "ABCDEF")?, "ABCDE");
    assert_eq!(seen(files.set("tokenizer_config.json", json!({"truncation_side": "left"}))?, "ABCDEF")?, "BCDEF");
    assert_eq!(seen(files.set(SENTENCE, json!({"do_lower_case": true}))?, "AB")?, "ab");
    let prompt = json!({"prompts": {"query": "q:"}, "default_prompt_name": "query"});
    assert_eq!(seen(files.set(SENTENCE_MODEL, prompt)?, "AB")?, "q:ab");

    // BERT's own tokenizer takes its case from the config, not from tokenizer.json.
    let (files, vocabulary) = (bert()?, json!({"?": 63, "A": 65, "a": 97}));
    let pieces = json!({"type": "WordPiece", "vocab": vocabulary, "unk_token": "?", "continuing_subword_prefix": "#",
                        "max_input_chars_per_word": 9});
    files.write("tokenizer.json", json!({"model": pieces}))?;
    for (lower_case, text) in [(true, "a"), (false, "A")] {
        assert_eq!(seen(files.set("tokenizer_config.json", json!({"do_lower_case": lower_case}))?, "A")?, text);
    }
    Ok(())
}

fn sentence_settings_change_the_vector() -> Outcome {
    let files = bert()?;
    let whole = embed(files.write("modules.json", modules(&["Pooling", "Normalize"]))?, "ab")?;
    assert_eq!(embed(files.set(SENTENCE_MODEL, json!({"truncate_dim": 3}))?, "ab")?, whole[..3]);

    // In a decoder, a token's state does not depend on those after it, so the means give each state.
    let files = bert()?;
    let (first, both) = (embed(files.set("config.json", json!({"is_decoder": true}))?, "a")?, embed(&files, "ab")?);
    let second: Vec<_> = both.iter().zip(&first).map(|(mean, first)| 2.0 * mean - first).collect();
    files.set(SENTENCE_MODEL, json!({"prompts": {"query": "a"}, "default_prompt_name": "query"}))?;
    assert_eq!(embed(&files, "b")?, both);
    assert_close(&embed(files.set("pool/config.json", json!({"include_prompt": false}))?, "b")?, &second, 1e-5);
    Ok(())
}

fn timms_arguments_are_refused_unless_they_change_nothing() -> Outcome {
    let preprocessing = json!({"input_size": [3, 8, 8], "interpolation": "bicubic", "crop_pct": 1, "mean": [0, 0, 0], "std": [1, 1, 1]});
    for (keys, cause) in [
        (json!({"model_args": {"output_stride": 8}}), "output_stride to 8"),
        (json!({"model_args": {"aa_layer": "blur"}}), "aa_layer"),
        (json!({"global_pool": "max"}), "global_pool"),
        // These pass, and the weights are looked for next.
        (json!({"model_args": {"drop_rate": 0.1, "num_classes": 2, "act_layer": "relu"}}), "neither model.safetensors"),
    ] {
        let config = json!({"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": preprocessing});
        assert_refused(
            Classifier::open(&Files::new()?.write("config.json", config)?.set("config.json", keys)?.folder()),
            cause,
        );
    }
    Ok(())
}
