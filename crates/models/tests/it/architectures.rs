//! Each architecture against transformers, on the tiny random models that `scripts/architectures.py` writes.

use std::collections::BTreeMap;
use std::fs;

use gral::Device;
use gral_models::decoder::{Checkpoint, Precision};
use gral_models::engine::Request;
use gral_models::files::Source;
use gral_testing::{Outcome, Test, tests};
use half::bf16;
use serde_json::json;

use crate::answers::{alone, alone_in_chunks, upload};
use crate::devices::on_each;
use crate::folders::Files;
use crate::gguf_writer::{Gguf, Tensor, tiny_gguf};
use crate::support::{assert_close, assert_refused, copy_of, data, reference};

pub fn all() -> Vec<Test> {
    let groups = [
        on_each(&[], each_gives_the_logits_of_transformers),
        tests![experts_gates_may_have_a_type_of_their_own, any_part_stands_for_a_split_model],
        tests![a_folders_settings_are_applied_or_refused, a_ggufs_keys_are_applied_or_refused],
    ];
    groups.into_iter().flatten().collect()
}

#[derive(serde::Deserialize)]
struct Case {
    ids: Vec<u32>,
    tokens: Vec<u32>,
    first_logits: Vec<f32>,
    last_logits: Vec<f32>,
}

fn cases() -> Outcome<BTreeMap<String, Case>> {
    reference("architectures/answers.json")
}

fn source(name: &str) -> Outcome<Source> {
    Ok(Source::open(&data("architectures").join(name).display().to_string())?)
}

fn check(device: &Device, source: &Source, case: &Case) -> Outcome {
    let (stream, request) = (device.stream()?, Request::greedy(&case.ids, case.tokens.len()));
    let answer = alone_in_chunks(&upload(&stream, source, Precision::Exact)?, &stream, &request, 23)?;
    assert_close(&answer.logits[0], &case.first_logits, 1e-4);
    assert_eq!(answer.tokens, case.tokens);
    assert_close(&answer.logits[case.tokens.len() - 1], &case.last_logits, 1e-4);
    let fast = alone(&upload(&stream, source, Precision::Fast)?, &stream, &Request { limit: 1, ..request })?;
    assert_close(&fast.logits[0], &case.first_logits, 0.15);
    Ok(())
}

fn each_gives_the_logits_of_transformers(device: &Device) -> Outcome {
    let cases = cases()?;
    assert_eq!(cases.len(), 14);
    for (name, case) in cases {
        eprintln!("{name}");
        check(device, &source(&name)?, &case)?;
    }
    Ok(())
}

/// The converter's file of the mixture of experts, with its keys written anew so that a test can change them.
fn mixture() -> Outcome<Gguf> {
    let (_, weights) = gral_models::weights::gguf::open(&data("architectures/qwen3-moe.gguf"))?;
    let mut file = Gguf::default();
    for name in weights.names() {
        let tensor = weights.get(name)?;
        let shape = tensor.shape.iter().map(|&axis| axis as u64).collect();
        file.tensors.insert(name.into(), Tensor { shape, ..Tensor::floats(&tensor.to_f32()?) });
    }
    file.text("general.architecture", "qwen3moe").float("qwen3moe.attention.layer_norm_rms_epsilon", 1e-6);
    for (key, value) in [
        ("block_count", 2),
        ("context_length", 64),
        ("embedding_length", 16),
        ("feed_forward_length", 16),
        ("attention.head_count", 4),
        ("attention.head_count_kv", 2),
        ("attention.key_length", 8),
        ("expert_count", 5),
        ("expert_used_count", 2),
    ] {
        file.count(&format!("qwen3moe.{key}"), value);
    }
    Ok(file)
}

fn experts_gates_may_have_a_type_of_their_own() -> Outcome {
    let (mut file, folder) = (mixture()?, tempfile::tempdir()?);
    let gates = file.tensor("blk.0.ffn_gate_exps.weight");
    let narrow = gates.bytes.as_chunks().0.iter().flat_map(|&it| bf16::from_f32(f32::from_le_bytes(it)).to_le_bytes());
    (gates.bytes, gates.kind) = (narrow.collect(), 30);
    check(&Device::open("cpu")?, &file.save(folder.path())?, &cases()?["qwen3-moe.gguf"])
}

fn any_part_stands_for_a_split_model() -> Outcome {
    let name = |number| format!("llama-0000{number}-of-00003.gguf");
    check(&Device::open("cpu")?, &source(&name(3))?, &cases()?[&name(1)])?;

    let folder = tempfile::tempdir()?;
    let copy = |from, to| fs::copy(data("architectures").join(name(from)), folder.path().join(name(to)));
    let open = || Checkpoint::open(&Source::File(folder.path().join(name(1))));
    copy(1, 1)?;
    assert_refused(open(), &name(2));
    copy(3, 2)?;
    assert_refused(open(), "is not part 2 of 3");
    Ok(())
}

fn a_folders_settings_are_applied_or_refused() -> Outcome {
    let open = |name: &str, keys| -> Outcome<_> {
        let files = Files(copy_of(&format!("architectures/{name}"))?);
        Ok(Checkpoint::open(&files.set("config.json", keys)?.source()))
    };
    for (name, keys, cause) in [
        ("gemma3", json!({"final_logit_softcapping": 30}), "final_logit_softcapping"),
        ("gemma3", json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        ("gemma3", json!({"hidden_activation": "gelu"}), "`gelu` is not supported"),
        ("gemma3", json!({"query_pre_attn_scalar": 0}), "scale is inf"),
        ("gemma3", json!({"layer_types": ["full_attention"]}), "1 layer types for 6 layers"),
        ("mistral", json!({"sliding_window": 0}), "sliding window is 0"),
        ("qwen2", json!({"use_sliding_window": false}), "no sliding_window is in use"),
        ("qwen2", json!({"dual_chunk_attention_config": {"chunk_size": 4}}), "dual_chunk_attention_config"),
        ("qwen2", json!({"model_type": "llama", "sliding_window": null}), "k_proj.bias, which is not supported"),
        ("qwen3", json!({"layer_types": ["linear_attention", "full_attention"]}), "`linear_attention`"),
        ("qwen3-moe", json!({"num_experts_per_tok": 6}), "experts for a token is 6"),
        ("qwen3-moe", json!({"decoder_sparse_step": 2}), "no tensor model.layers.0.mlp.gate_proj.weight"),
    ] {
        assert_refused(open(name, keys)?, cause);
    }
    let windows =
        |name, keys| -> Outcome<Vec<_>> { Ok(open(name, keys)??.config().layers.iter().map(|it| it.window).collect()) };
    assert_eq!(windows("qwen2", json!({"layer_types": null}))?, [None, Some(8)]);
    assert_eq!(windows("qwen2", json!({"layer_types": null, "use_sliding_window": false}))?, [None, None]);
    assert_eq!(windows("mistral", json!({"sliding_window": null}))?, [None, None]);
    assert_eq!(windows("mistral", json!({"layer_types": ["sliding_attention", "full_attention"]}))?, [Some(8), None]);
    Ok(())
}

fn a_ggufs_keys_are_applied_or_refused() -> Outcome {
    let folder = tempfile::tempdir()?;
    let open = |file: &Gguf| -> Outcome<_> { Ok(Checkpoint::open(&file.save(folder.path())?)) };
    assert_refused(open(mixture()?.count("qwen3moe.expert_gating_func", 2))?, "expert_gating_func to 2");
    assert_refused(open(mixture()?.float("qwen3moe.expert_weights_scale", 2.5))?, "expert_weights_scale to 2.5");
    assert_refused(open(tiny_gguf()?.count("llama.attention.sliding_window", 8))?, "sliding_window to 8");
    assert_refused(open(tiny_gguf()?.count("llama.attention.value_length", 8))?, "value_length to 8");
    let mut yarn = tiny_gguf()?;
    yarn.text("llama.rope.scaling.type", "yarn").float("llama.rope.scaling.factor", 2.0);
    assert_eq!(open(&yarn)??.config().context, 256);
    assert_refused(open(yarn.float("llama.rope.scaling.yarn_attn_factor", 0.8))?, "yarn_attn_factor to 0.8");
    Ok(())
}
