//! The `gral-models` program, as a script would run it.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use gral_testing::{Outcome, Test, tests};
use serde_json::{Value, json};

use crate::folders::Files;
use crate::gguf_writer::tiny_gguf;
use crate::support::{
    MINILM, MINILM_WEIGHTS, RESNET18, RESNET18_WEIGHTS, SMOLLM2, SMOLLM2_WEIGHTS, Smollm2Reference, assert_close,
    copy_of_tiny_llama, data, real_model, reference,
};

pub fn all() -> Vec<Test> {
    let groups = [
        tests![generate_stops_at_the_limit_and_the_context, bench_gives_rates, failures_name_their_cause],
        tests![many_prompts_are_answered_in_order, a_prompt_may_be_piped_or_start_with_a_dash, flags_for_sampling],
        tests![a_template_is_limited_in_memory_and_time, each_token_is_checked_and_penalized],
        #[cfg(target_os = "linux")]
        tests![absurd_files_are_refused_under_a_memory_cap, an_unwritable_output_causes_no_panic],
        tests![SMOLLM2_WEIGHTS => generate_answers_and_stops],
        tests![RESNET18_WEIGHTS => classify_names_the_cat],
        tests![MINILM_WEIGHTS => embed_keeps_the_order],
    ];
    groups.into_iter().flatten().collect()
}

/// Cargo's build, or on another machine the one on `PATH`.
pub fn program() -> &'static str {
    Some(env!("CARGO_BIN_EXE_gral-models")).filter(|path| Path::new(path).is_file()).unwrap_or("gral-models")
}

fn run(arguments: &[&str]) -> Outcome<Output> {
    Ok(Command::new(program()).env("GRAL_DEVICE", "cpu").args(arguments).output()?)
}

fn text_of(arguments: &[&str]) -> Outcome<String> {
    let output = run(arguments)?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn json_of(arguments: &[&str]) -> Outcome<Value> {
    let value: Value = serde_json::from_str(&text_of(&[arguments, &["--json"]].concat())?)?;
    assert_eq!(value["device"], "cpu");
    Ok(value)
}

#[track_caller]
pub fn assert_fails(output: Output, status: i32, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(message.contains(cause) && output.stdout.is_empty(), "expected `{cause}` in: {message}");
}

fn generate_answers_and_stops() -> Outcome {
    let case = &reference::<Smollm2Reference>("smollm2.json")?.cases[0];
    let arguments = ["generate", "--model", &real_model(SMOLLM2), &case.prompt];
    assert_eq!(json_of(&arguments)?, json!({"device": "cpu", "tokens": case.tokens, "text": case.text}));
    assert_eq!(text_of(&arguments)?, format!("{}\n", case.text));
    Ok(())
}

fn generate_stops_at_the_limit_and_the_context() -> Outcome {
    let folder = tempfile::tempdir()?;
    let with_vocabulary = tiny_gguf()?.with_small_vocabulary().save(folder.path())?.to_string();
    let model = data("tiny-llama").display().to_string();
    let count = |limit: &str, prompt: &str| -> Outcome<usize> {
        let arguments = ["generate", "--model", &model, "--tokenizer", &with_vocabulary, "--tokens", limit, prompt];
        Ok(json_of(&arguments)?["tokens"].as_array().ok_or("no tokens")?.len())
    };
    assert_eq!([count("0", "a")?, count("1", "a")?, count("5", "a")?], [0, 1, 5]);
    // With its BOS, this prompt leaves room for two tokens in the cache, and a third is chosen after them.
    assert_eq!(count("99999999999", &"a".repeat(125))?, 3);
    Ok(())
}

#[cfg(target_os = "linux")]
fn an_unwritable_output_causes_no_panic() -> Outcome {
    use gral_testing::unwritable::{closed_pipe, full_disk};

    let folder = tempfile::tempdir()?;
    let model = tiny_gguf()?.with_small_vocabulary().save(folder.path())?.to_string();
    // This notes that it stopped at the end of the context, and the profiler reports at exit.
    let generate = |model: &str| {
        let mut command = Command::new(program());
        command.args(["generate", "--device", "cpu", "--model", model, &"a".repeat(125)]).env("GRAL_PROFILE", "1");
        command
    };
    let usual = generate(&model).output()?;
    assert!(usual.status.success() && String::from_utf8(usual.stderr)?.contains("note: "));
    for sink in [closed_pipe, full_disk] {
        let output = generate(&model).stderr(sink()?).output()?;
        assert_eq!((output.status.code(), &output.stdout), (Some(0), &usual.stdout));
        assert_eq!(generate("./absent.gguf").stderr(sink()?).status()?.code(), Some(1));
    }
    // A reader that has gone has had all that it wanted, but a full disk has lost the answer.
    assert_eq!(generate(&model).stdout(closed_pipe()?).stderr(closed_pipe()?).status()?.code(), Some(0));
    assert_eq!(generate(&model).stdout(full_disk()?).stderr(full_disk()?).status()?.code(), Some(1));
    assert_fails(generate(&model).stdout(full_disk()?).output()?, 1, "No space left");
    Ok(())
}

fn each_token_is_checked_and_penalized() -> Outcome {
    let (folder, mut file) = (tempfile::tempdir()?, tiny_gguf()?.with_small_vocabulary());
    let path = file.save(folder.path())?.to_string();
    let arguments = ["generate", "--model", &path, "--tokens", "20", "--precision", "exact", "aaa"];
    let tokens = || -> Outcome<Vec<usize>> { Ok(serde_json::from_value(json_of(&arguments)?["tokens"].take())?) };
    let repeats = |tokens: &[usize]| (1..tokens.len()).any(|index| tokens[..index].contains(&tokens[index]));
    let plain = tokens()?;
    file.clone().float("general.sampling.penalty_repeat", 1.000001).save(folder.path())?;
    assert_eq!(tokens()?, plain);
    file.clone().float("general.sampling.penalty_repeat", 1000.0).save(folder.path())?;
    assert!(repeats(&plain) && !repeats(&tokens()?), "{plain:?}");

    // The prompt's logits are finite, and only a later step reads this row.
    file.tensor("token_embd.weight").bytes[plain[1] * 64..][..64].fill(0xFF);
    file.save(folder.path())?;
    assert_fails(run(&[&arguments[..], &["--json"]].concat())?, 1, "output is not finite");
    Ok(())
}

/// The tiny Llama with a token for each of the first 96 ASCII characters, which leave out the small letters.
fn ascii_llama() -> Outcome<Files> {
    let files = Files(copy_of_tiny_llama()?).with_ascii_tokenizer()?;
    files.write("chat_template.jinja", "{% for message in messages %}<s>{{ message.content }}{% endfor %}")?;
    Ok(files)
}

/// The JSON of `generate` for 12 tokens, with `input` as its standard input.
fn generate(files: &Files, arguments: &[&str], input: &[u8]) -> Outcome<Value> {
    let mut piped = tempfile::tempfile()?;
    piped.write_all(input)?;
    piped.rewind()?;
    let mut command = Command::new(program());
    command.args(["generate", "--device", "cpu", "--json", "--tokens", "12", "--model"]).arg(files.0.path());
    let output = command.args(arguments).stdin(piped).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn many_prompts_are_answered_in_order() -> Outcome {
    let files = ascii_llama()?;
    let lines = format!("\"A LONGER PROMPT\"\r\n\nHELLO\n\"{}\"\n\"small\"\n\"ß\"\n\"B\\nC\"", "A".repeat(200));
    let flags = ["--temperature", "1", "--seed", "5"];
    let many =
        |input: &[u8]| generate(&files, &[&flags[..], &["--prompts", "-", "--cache-tokens", "32"]].concat(), input);
    let output = many(lines.as_bytes())?;
    let results = output["results"].as_array().ok_or("no results")?;
    assert_eq!(results.len(), 6);
    for (index, prompt) in [(0, "A LONGER PROMPT"), (5, "B\nC")] {
        let alone = generate(&files, &[&flags[..], &[prompt]].concat(), b"")?;
        assert_eq!(results[index], json!({"tokens": alone["tokens"], "text": alone["text"]}));
    }
    let causes =
        ["line 3 is not a JSON string", "the prompt is too long", "outside the model's vocabulary", "no token for"];
    for (result, cause) in results[1..].iter().zip(causes) {
        assert!(result["error"].as_str().is_some_and(|error| error.contains(cause)), "{result}");
    }
    // As Notepad and PowerShell save it.
    let marked = format!("\u{FEFF}{lines}");
    assert_eq!(many(marked.as_bytes())?, output);
    assert_eq!(many(&marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?, output);
    assert_eq!(many(b"")?["results"], json!([]));
    Ok(())
}

fn a_prompt_may_be_piped_or_start_with_a_dash() -> Outcome {
    let files = ascii_llama()?;
    let given = generate(&files, &["-5 + 3 ="], b"")?;
    assert_eq!(generate(&files, &["-"], b"-5 + 3 =\n")?, given);
    assert_eq!(generate(&files, &[], b"-5 + 3 =")?, given);
    assert_eq!(generate(&files, &["--raw", "<s>-5 + 3 ="], b"")?, given);
    assert_eq!(generate(&files, &["--system", "-A", "--B"], b"")?, generate(&files, &["--raw", "<s>-A<s>--B"], b"")?);
    Ok(())
}

fn flags_for_sampling() -> Outcome {
    let files = ascii_llama()?;
    let answer = |flags: &str| generate(&files, &flags.split(' ').chain(["HI"]).collect::<Vec<_>>(), b"");
    let (greedy, sampled) = (generate(&files, &["HI"], b"")?, answer("--temperature 1 --seed 1")?);
    assert_ne!(sampled, greedy);
    assert_ne!(sampled, answer("--temperature 1 --seed 2")?);
    assert_eq!(sampled, answer("--top-k 96 --seed 1")?);
    for flags in ["--seed 1", "--temperature 0 --top-k 5", "--top-k 1", "--top-p 0", "--min-p 1"] {
        assert_eq!(answer(flags)?, greedy, "{flags}");
    }
    Ok(())
}

fn bench_gives_rates() -> Outcome {
    let folder = tempfile::tempdir()?;
    let model = tiny_gguf()?.save(folder.path())?.to_string();
    let rates = json_of(&["bench", "--model", &model, "--prompt", "16", "--tokens", "28", "--depth", "100"])?;
    assert!(["prefill_per_second", "decode_per_second"].iter().all(|key| rates[key].as_f64() > Some(0.0)));
    assert!(json_of(&["bench", "--model", &model, "--prompt", "0"])?["prefill_per_second"].is_null());
    let batch = ["--prompt", "0", "--tokens", "9", "--depth", "30", "--batch", "5", "--cache", "fp8"];
    assert!(json_of(&[&["bench", "--model", &model], &batch[..]].concat())?["decode_per_second"].as_f64() > Some(0.0));
    Ok(())
}

fn classify_names_the_cat() -> Outcome {
    let output = json_of(&["classify", "--model", &real_model(RESNET18), &data("cat.png").display().to_string()])?;
    let top = output["top"].as_array().ok_or("no top")?;
    assert_eq!(top.len(), 5);
    assert!(top[0]["name"].as_str().is_some_and(|name| name.contains("cat")), "{output}");

    let logits: Vec<f32> = reference("resnet18.json")?;
    let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
    for entry in top {
        let (class, probability): (usize, f32) = serde_json::from_value(json!([entry["class"], entry["probability"]]))?;
        assert_close(&[probability], &[logits[class].exp() / total], 1e-4);
    }
    Ok(())
}

fn embed_keeps_the_order() -> Outcome {
    let crate::bert::Reference { texts, embeddings, .. } = reference("minilm.json")?;
    let mut output = json_of(&["embed", "--model", &real_model(MINILM), &texts[1], &texts[0]])?;
    let got: Vec<Vec<f32>> = serde_json::from_value(output["embeddings"].take())?;
    assert_close(&got.concat(), &[&embeddings[1][..], &embeddings[0]].concat(), 1e-5);
    Ok(())
}

fn failures_name_their_cause() -> Outcome {
    let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let bare = tiny_gguf()?.save(first.path())?.to_string();
    let model = tiny_gguf()?.with_small_vocabulary().save(second.path())?.to_string();
    let (third, mut damaged) = (tempfile::tempdir()?, tiny_gguf()?.with_small_vocabulary());
    damaged.tensor("output_norm.weight").bytes.fill(0xFF);
    let damaged = damaged.save(third.path())?.to_string();
    let (folder, cat) = (data("tiny-llama").display().to_string(), data("cat.png").display().to_string());
    for (arguments, status, cause) in [
        (&["generate", "--model", &model, &"a".repeat(200)][..], 1, "201 tokens are past the model's context of 128"),
        (&["generate", "--model", &bare, "a"], 1, "no vocabulary: pass --tokenizer"),
        (&["generate", "--model", &model, "--device", "cpu:7", "a"], 1, "cpu:7"),
        (&["generate", "--model", &damaged, "a"], 1, "output is not finite"),
        (&["generate", "--model", &cat, "a"], 1, "not a GGUF file"),
        (&["bench", "--model", &bare], 1, "512 tokens are past the model's context"),
        (&["embed", "--model", &folder, "a"], 1, "the architecture is `llama`"),
        (&["embed", "--model", &bare, "a"], 1, "needs a folder"),
        (&["classify", "--model", &folder, &cat], 1, "the architecture is `llama`"),
        (&["classify", "--model", &folder, "absent.png"], 1, "cannot read absent.png"),
        (&["generate", "--model", &model, "--system", "a", "a"], 1, "no chat template"),
        (&["generate", "--model", &model, "--prompts", "absent.jsonl"], 1, "prompts from absent.jsonl"),
        (&["generate", "--model", &model, "--cache-tokens", "16", "a"], 1, "the cache has room for 16"),
        (&["generate"], 2, "<PROMPT>"),
        (&["generate", "--temperature", "-1", "a"], 2, "the temperature is -1"),
        (&["generate", "--top-p", "1.5", "a"], 2, "top-p is 1.5"),
        (&["generate", "--prompts", "-", "a"], 2, "cannot be used with"),
        (&["bench", "--model", &bare, "--batch", "0"], 2, "--batch"),
        (&["bench", "--model", &bare, "--tokens", "many"], 2, "many"),
    ] {
        assert_fails(run(arguments)?, status, cause);
    }
    Ok(())
}

fn a_template_is_limited_in_memory_and_time() -> Outcome {
    let doubles = "{% set n = namespace(s='a') %}{% for i in range(30) %}{% set n.s = n.s ~ n.s %}{% endfor %}a";
    // Each step copies 10 MB and frees it, so only time runs out.
    let dawdles = "{% set s = 'a' * 10000000 %}{% for i in range(90000) %}{% set t = s|upper %}{% endfor %}a";
    let folder = tempfile::tempdir()?;
    for (template, cause) in [(doubles, "the limit of 64 MiB"), (dawdles, "the limit of 5s")] {
        let mut file = tiny_gguf()?.with_small_vocabulary();
        let model = file.text("tokenizer.chat_template", template).save(folder.path())?.to_string();
        assert_fails(run(&["generate", "--model", &model, "a"])?, 1, cause);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn absurd_files_are_refused_under_a_memory_cap() -> Outcome {
    let (mut tall, mut wordy, mut deep) = (tiny_gguf()?, tiny_gguf()?, tiny_gguf()?);
    tall.tensor("token_embd.weight").shape = vec![1 << 24, 1 << 16];
    wordy.raw("tokenizer.ggml.tokens", 9, [&8u32.to_le_bytes()[..], &4_000_000u64.to_le_bytes()].concat());
    deep.count("llama.block_count", 1024).count("llama.feed_forward_length", 1 << 24);
    let folder = tempfile::tempdir()?;
    for (file, cause) in [(tall, "truncated"), (wordy, "the limit is"), (deep, "but the model needs")] {
        let model = file.save(folder.path())?.to_string();
        let capped = ["-c", r#"ulimit -d 262144 && exec "$@""#, "sh", program()];
        let arguments = ["generate", "--device", "cpu", "--model", &model, "a"];
        assert_fails(Command::new("sh").args(capped).args(arguments).env("RAYON_NUM_THREADS", "2").output()?, 1, cause);
    }
    Ok(())
}
