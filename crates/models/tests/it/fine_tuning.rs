//! `gral-models train`. `scripts/gpt2.py` makes the tiny model, and PyTorch's losses with the same masks of dropout.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use gral::Device;
use gral::collective::UniqueId;
use gral_models::files::Source;
use gral_models::text::Tokenizer;
use gral_models::train::Corpus;
use gral_testing::{Need, Outcome, Test, tests};

use crate::devices::{on_each, on_gpus};
use crate::program::{assert_fails, program};
use crate::support::{assert_close, data, real_folder, real_model, reference};

const GPT2: &str = "openai-community/gpt2";
const TINY_RECIPE: &str = "--batch 4 --length 40 --learning-rate 0.01 --weight-decay 0.5";

static GPT2_WEIGHTS: Need = Need::new("models", || Ok(real_folder(GPT2)?.file("model.safetensors").map(drop)?));
static NCCL: Need = Need::new("nccl", || Ok(UniqueId::new(&Device::open("cuda")?).map(drop)?));

pub fn all() -> Vec<Test> {
    let groups = [
        on_each(&[], a_tiny_model_follows_pytorch_with_the_same_bits_each_run),
        on_gpus(&[&GPT2_WEIGHTS], gpt2_follows_pytorch),
        tests![a_save_goes_on_where_it_stopped, a_failed_run_spoils_no_save, the_head_adds_up_over_its_parts],
        tests![a_text_is_the_same_however_it_was_saved, bad_input_is_named],
        tests![GPT2_WEIGHTS => a_long_text_is_tokenized_as_a_whole, gpt2_follows_pytorch_on_the_cpu],
        tests![NCCL => two_ranks_match_one],
    ];
    groups.into_iter().flatten().collect()
}

fn train(model: &Path, text: &Path, output: &Path, flags: &str) -> Command {
    let mut command = Command::new(program());
    command.env("GRAL_DEVICE", "cpu").args(["train", "--json"]).args(flags.split_whitespace());
    command.arg("--model").arg(model).arg("--output").arg(output).arg(text);
    command
}

fn tiny(output: &Path, flags: &str) -> Command {
    train(&data("tiny-gpt2"), &data("training.txt"), output, flags)
}

fn losses(output: Output) -> Outcome<Vec<f32>> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    assert!(report["step_millis"].as_f64() > Some(0.0), "{report}");
    Ok(serde_json::from_value(report["losses"].take())?)
}

fn pytorchs(name: &str) -> Outcome<Vec<f32>> {
    Ok(reference::<HashMap<String, Vec<f32>>>("gpt2.json")?[name].clone())
}

fn weights(folder: &Path) -> Outcome<Vec<u8>> {
    Ok(fs::read(folder.join("model.safetensors"))?)
}

fn a_tiny_model_follows_pytorch_with_the_same_bits_each_run(device: &Device) -> Outcome {
    let (folders, flags) = ([tempfile::tempdir()?, tempfile::tempdir()?], format!("{TINY_RECIPE} --steps 20"));
    for folder in &folders {
        let got = losses(tiny(folder.path(), &flags).args(["--device", device.id()]).output()?)?;
        assert_close(&got, &pytorchs("tiny")?, 0.005);
    }
    assert!(weights(folders[0].path())? == weights(folders[1].path())?);
    Ok(())
}

fn gpt2_follows_pytorch(device: &Device) -> Outcome {
    let (folder, flags) = (
        tempfile::tempdir()?,
        format!("--batch 1 --length 16 --learning-rate 1e-4 --steps 20 --device {}", device.id()),
    );
    let got = losses(train(real_model(GPT2).as_ref(), &data("training.txt"), folder.path(), &flags).output()?)?;
    assert_close(&got, &pytorchs("small")?, 0.1);
    Ok(())
}

fn gpt2_follows_pytorch_on_the_cpu() -> Outcome {
    gpt2_follows_pytorch(&Device::open("cpu")?)
}

fn two_ranks_match_one() -> Outcome {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let flags = format!("{TINY_RECIPE} --steps 20 --device cuda:0");
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port() - 1;
    let rank = |rank: &str| {
        let mut command = tiny(folders[0].path(), &flags);
        command.envs([("RANK", rank), ("WORLD_SIZE", "2"), ("TIMEOUT_SECONDS", "60"), ("MASTER_ADDR", "127.0.0.1")]);
        // NCCL lets two ranks share a GPU only if they seem to be on different hosts.
        command.envs([("NCCL_HOSTID", rank), ("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")]);
        command.envs([("NCCL_P2P_DISABLE", "1"), ("NCCL_SHM_DISABLE", "1")]).env("MASTER_PORT", port.to_string());
        command
    };
    let second = rank("1").stdout(Stdio::piped()).spawn()?;
    let (first, second) = (rank("0").output()?, second.wait_with_output()?);
    assert_close(&losses(first)?, &losses(tiny(folders[1].path(), &flags).output()?)?, 0.003);
    assert!(second.status.success() && second.stdout.is_empty());
    Ok(())
}

fn a_save_goes_on_where_it_stopped() -> Outcome {
    let folder = tempfile::tempdir()?;
    let first = losses(tiny(folder.path(), &format!("{TINY_RECIPE} --steps 20")).output()?)?;
    let saved = weights(folder.path())?;
    let flags = "--batch 4 --length 40 --steps 1 --learning-rate 0";
    let again = losses(train(folder.path(), &data("training.txt"), folder.path(), flags).output()?)?;
    assert!(again[0] < first[0] - 1.0, "{again:?} after {first:?}");
    assert!(weights(folder.path())? == saved, "a step of no size changed the weights");
    Ok(())
}

fn a_failed_run_spoils_no_save() -> Outcome {
    let folder = tempfile::tempdir()?;
    losses(tiny(folder.path(), "--steps 1").output()?)?;
    let (saved, partial) = (weights(folder.path())?, folder.path().join(".partial"));
    fs::create_dir(&partial)?;
    assert_fails(tiny(folder.path(), "--steps 2").output()?, 1, "cannot save to");
    assert!(weights(folder.path())? == saved);
    fs::remove_dir(&partial)?;

    // This run is killed while it spends most of its time saving, and holds the folder until then.
    let mut saving = tiny(folder.path(), "--batch 1 --length 2 --steps 100000 --save-every 1");
    let mut saving = saving.stderr(Stdio::null()).spawn()?;
    while weights(folder.path())? == saved && saving.try_wait()?.is_none() {}
    let second = tiny(folder.path(), "--steps 1").output();
    saving.kill()?;
    saving.wait()?;
    assert_fails(second?, 1, "another run is saving there");
    losses(train(folder.path(), &data("training.txt"), folder.path(), "--steps 1").output()?)?;

    let saved = weights(folder.path())?;
    fs::write(folder.path().join("config.json"), "{}")?;
    assert_fails(tiny(folder.path(), "--steps 1").output()?, 1, "the config.json of another model");
    fs::remove_file(folder.path().join("config.json"))?;
    assert_fails(tiny(folder.path(), "--steps 1").output()?, 1, "the model.safetensors of another model");
    assert!(weights(folder.path())? == saved);
    Ok(())
}

/// A text of one sequence makes every batch the same mean, and 128 such have more tokens than the head takes at once.
fn the_head_adds_up_over_its_parts() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (text, output) = (folder.path().join("one.txt"), folder.path().join("model"));
    fs::write(&text, &fs::read(data("training.txt"))?[..41])?;
    let curve = |batch| {
        let flags = format!("--batch {batch} --length 40 --steps 8 --learning-rate 0.01 --dropout 0");
        losses(train(&data("tiny-gpt2"), &text, &output, &flags).output()?)
    };
    assert_close(&curve(128)?, &curve(1)?, 0.01);
    Ok(())
}

fn tokens(model: &str, bytes: &[u8]) -> Outcome<Vec<u32>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    Ok(Corpus::read(file.path(), &Tokenizer::open(&Source::open(model)?)?, usize::MAX)?.tokens().into())
}

fn a_text_is_the_same_however_it_was_saved() -> Outcome {
    let (model, text) = (data("tiny-gpt2").display().to_string(), "The café\nopened.\n");
    let (clean, windows) = (tokens(&model, text.as_bytes())?, format!("\u{FEFF}{}", text.replace('\n', "\r\n")));
    assert_eq!(clean.len(), text.len());
    let [little, big] =
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| windows.encode_utf16().flat_map(order).collect());
    for bytes in [windows.into_bytes(), little, big, text.replace('\n', "\r").into_bytes()] {
        assert_eq!(tokens(&model, &bytes)?, clean);
    }
    Ok(())
}

fn a_long_text_is_tokenized_as_a_whole() -> Outcome {
    let (model, text) = (real_model(GPT2), "Gulls' \u{a0} wings,\n\n\n   it's\t日本\n".repeat(9000));
    assert!(tokens(&model, text.as_bytes())? == Tokenizer::open(&Source::open(&model)?)?.encode_raw(&text)?);
    Ok(())
}

fn bad_input_is_named() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (text, output) = (folder.path().join("text"), folder.path().join("model"));
    let on_text = || train(&data("tiny-gpt2"), &text, &output, "").output();
    assert_fails(on_text()?, 1, "cannot read");
    let files: [(&[u8], _); 4] = [
        (b"", "has 0 tokens"),
        (&[b'a'; 48], "has 48 tokens"),
        (b"caf\xE9 ", "not valid UTF-8"),
        (b"a\0b\0", "zero byte"),
    ];
    for (bytes, cause) in files {
        fs::write(&text, bytes)?;
        assert_fails(on_text()?, 1, cause);
    }
    fs::File::create(&text)?.set_len(1 << 31)?;
    assert_fails(on_text()?, 1, "larger than the limit");
    assert_fails(train(&data("tiny-llama"), &text, &output, "").output()?, 1, "runs only `gpt2`");
    for (flags, status, cause) in [
        ("--length 49", 1, "the model's context is 48"),
        ("--batch 1000000", 1, "over the limit"),
        ("--dropout 1", 2, "from 0 to below 1"),
        ("--learning-rate NaN", 2, "from 0 to below 1"),
        ("--random", 2, "cannot be used with"),
    ] {
        assert_fails(tiny(&output, flags).output()?, status, cause);
    }
    assert!(!output.exists());
    for (name, value, cause) in [
        ("RANK", "1", "below WORLD_SIZE"),
        ("WORLD_SIZE", "two", "WORLD_SIZE cannot be `two`"),
        ("WORLD_SIZE", "3", "a multiple of WORLD_SIZE"),
        ("WORLD_SIZE", "2", "asks for several ranks"),
    ] {
        assert_fails(tiny(&output, "").env(name, value).output()?, 1, cause);
    }
    Ok(())
}
