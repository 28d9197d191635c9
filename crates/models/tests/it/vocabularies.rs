//! Each kind of GGUF tokenizer against `llama-tokenize`, on awkward texts.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use gral_models::files::{Hub, Source};
use gral_models::text::Tokenizer;
use gral_testing::{Need, Outcome, Test, tests};

use crate::gguf_writer::Gguf;

/// It comes with the quantizer, whose name it shares in `GRAL_REQUIRE`.
static LLAMA_TOKENIZE: Need = Need::new("llama-quantize", || Ok(llama_tokenize()?.arg("--help").output().map(drop)?));

const TEXTS: [&str; 6] = [
    "I'd've said she'LL win, WE'RE sure: it's O'Neill's 'turn'.",
    "  two  spaces,   three\tand a tab \n \n\n\nthen\r\nlines \r \n   ",
    "1234567 and 3.14159e-10, ٣٤٥٦, ½²Ⅻ, x86_64 $1,000,000",
    "camelCaseHTTPServer élanÉcole ÜBERgroß ǅungla ΑΒγδΕ e\u{301}tude हिन्दी ภาษาไทย",
    "漢字かな、한글。👩\u{200D}👩\u{200D}👧 🇳🇴\u{A0}no\u{2003}break\u{3000}\u{200B}\u{85}end",
    "<|im_start|>fn f(){//x\n}//\n/a/b!?\n\n<think>  </think> <|im_start <|im_start|>                                   z",
];
const CONTROL: &str = "<|im_start|>";

pub fn all() -> Vec<Test> {
    tests![LLAMA_TOKENIZE => byte_level_kinds_agree_with_llama_cpp, sentence_piece_agrees_with_llama_cpp]
}

/// The one that `.ci/install` puts in the cache, or else the one on `PATH`.
fn llama_tokenize() -> Outcome<Command> {
    let installed = Hub::from_env()?.cache.with_file_name("llama.cpp/bin/llama-tokenize");
    Ok(if installed.is_file() { Command::new(installed) } else { Command::new("llama-tokenize") })
}

fn check(path: &Path, kind: &str) -> Outcome {
    let text = TEXTS.join("\n");
    let mut command = llama_tokenize()?;
    let output = command.arg("-m").arg(path).args(["--ids", "--no-escape", "--log-disable", "-p", &text]).output()?;
    assert!(output.status.success(), "{kind}: {}", String::from_utf8_lossy(&output.stderr));
    let expected: Vec<u32> = serde_json::from_slice(&output.stdout)?;
    assert_eq!(Tokenizer::open(&Source::File(path.into()))?.encode_raw(&text)?, expected, "{kind}");
    Ok(())
}

/// A file with these tokens, each with its `token_type`, and the given first three.
fn vocabulary(model: &str, tokens: impl IntoIterator<Item = (String, i32)>) -> Gguf {
    let special = [("<unk>", 2), ("<s>", 3), ("</s>", 3), (CONTROL, 3), ("<think>", 4)];
    let (texts, types): (Vec<_>, Vec<_>) =
        special.map(|(text, kind)| (text.into(), kind)).into_iter().chain(tokens).unzip();
    let mut file = Gguf::default();
    file.text("general.architecture", "llama")
        .text("tokenizer.ggml.model", model)
        .texts("tokenizer.ggml.tokens", &texts)
        .array("tokenizer.ggml.token_type", 5, types.iter().map(|kind| kind.to_le_bytes().into()).collect())
        .array(
            "tokenizer.ggml.scores",
            6,
            (0..texts.len()).map(|id| (-((id * 7 % 23) as f32)).to_le_bytes().into()).collect(),
        )
        .count("tokenizer.ggml.bos_token_id", 1)
        .count("tokenizer.ggml.eos_token_id", 2);
    file
}

/// Every run of 2 to `longest` neighbours.
fn runs(text: &[char], longest: usize) -> BTreeSet<String> {
    (2..=longest).flat_map(|length| text.windows(length)).map(String::from_iter).collect()
}

fn byte_level_kinds_agree_with_llama_cpp() -> Outcome {
    // GPT-2 spells a visible byte as itself, and the others as the characters from U+0100 on.
    let mut unused = '\u{100}'..;
    let is_visible = |byte| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    let spelling: Vec<_> =
        (0..=255).flat_map(|byte| if is_visible(byte) { Some(byte.into()) } else { unused.next() }).collect();
    let text: Vec<char> = TEXTS.join("\n").bytes().map(|byte| spelling[usize::from(byte)]).collect();

    // Any two short runs that meet in the text merge, so a word that ends elsewhere has other tokens. The longest runs
    // have no merge, and only a kind that looks up whole words finds them.
    let pieces = runs(&text, 7);
    let splits = |piece: &String| {
        piece.char_indices().skip(1).map(|(at, _)| format!("{} {}", &piece[..at], &piece[at..])).collect::<Vec<_>>()
    };
    let merges: Vec<_> = pieces.iter().filter(|piece| piece.chars().count() < 7).flat_map(splits).collect();
    let tokens = spelling.iter().map(char::to_string).chain(pieces).filter(|token| token != "<think>");
    let (mut file, folder) = (vocabulary("gpt2", tokens.map(|token| (token, 1))), tempfile::tempdir()?);
    file.texts("tokenizer.ggml.merges", &merges);
    for kind in ["gpt-2", "smollm", "llama3", "llama-v3", "llama-bpe", "falcon3", "qwen2", "deepseek-r1-qwen", "tekken"]
    {
        file.text("tokenizer.ggml.pre", kind).save(folder.path())?;
        check(&folder.path().join("model.gguf"), kind)?;
    }
    Ok(())
}

fn sentence_piece_agrees_with_llama_cpp() -> Outcome {
    let text: Vec<_> = TEXTS.join("\n").replace(' ', "▁").chars().collect();
    // Characters past Greek fall back to their bytes.
    let is_known = |piece: &String| piece.chars().all(|c| c < '\u{400}' && !c.is_control() || c == '▁');
    let pieces: BTreeSet<_> = text.iter().map(char::to_string).chain(runs(&text, 4)).filter(is_known).collect();
    let tokens =
        (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6)).chain(pieces.iter().map(|piece| (piece.clone(), 1)));
    let folder = tempfile::tempdir()?;
    vocabulary("llama", tokens.clone()).save(folder.path())?;
    check(&folder.path().join("model.gguf"), "Llama 2 and Mistral")?;

    // Gemma starts no text with a space, and its runs of spaces and of line ends are added tokens.
    let blanks = (2..32).map(|length| " ".repeat(length)).chain((1..32).map(|length| "\n".repeat(length)));
    let mut file = vocabulary("llama", tokens.chain(blanks.map(|blank| (blank, 4))));
    file.raw("tokenizer.ggml.add_space_prefix", 7, vec![0]).save(folder.path())?;
    check(&folder.path().join("model.gguf"), "Gemma")
}
