//! Tokenizers, chat templates and streamed text.

use gral_models::files::Source;
use gral_models::text::Tokenizer;
use gral_testing::{Outcome, Test, tests};
use serde_json::json;

use crate::folders::Files;
use crate::gguf_writer::Gguf;
use crate::support::{SMOLLM2, SMOLLM2_WEIGHTS, Smollm2Reference, assert_refused, real_folder, reference};

pub fn all() -> Vec<Test> {
    let mut all = tests![
        sentence_piece_joins_by_score,
        a_character_waits_for_all_its_bytes,
        templates_run_as_in_python,
        templates_have_pythons_values_and_the_date,
        a_folders_files_are_read_in_transformers_order,
        llama_2s_class_decides_where_spaces_go,
        a_message_cannot_spell_a_control_token,
        a_system_message_is_text_and_is_never_dropped,
        qwens_and_gemmas_classes_decide_their_steps,
        no_character_is_dropped,
        equal_scores_join_from_the_left,
        a_gguf_stops_where_llama_cpp_does,
        bad_templates_are_stopped,
        tokenizers_that_cannot_be_rebuilt,
    ];
    all.extend(tests![SMOLLM2_WEIGHTS => both_formats_tokenize_as_transformers]);
    all
}

fn open(file: &Gguf) -> Outcome<anyhow::Result<Tokenizer>> {
    Ok(Tokenizer::open(&file.save(tempfile::tempdir()?.path())?))
}

fn small() -> Gguf {
    Gguf::default().with_small_vocabulary()
}

fn both_formats_tokenize_as_transformers() -> Outcome {
    let from_gguf = open(&Gguf::default().with_smollm2_tokenizer(&real_folder(SMOLLM2)?)?)??;
    let from_json = Tokenizer::open(&Source::File(real_folder(SMOLLM2)?.file("tokenizer.json")?));
    let from_folder = Tokenizer::open(&Source::Folder(real_folder(SMOLLM2)?))?;
    let Smollm2Reference { cases, .. } = reference("smollm2.json")?;
    assert_eq!(from_json?.encode_raw(&cases[2].prompt)?, cases[2].ids);
    for tokenizer in [from_gguf, from_folder] {
        assert!(tokenizer.stop_tokens().contains(&2));
        for case in &cases {
            let ids = if case.raw { tokenizer.encode_raw(&case.prompt) } else { tokenizer.encode_chat(&case.prompt) };
            assert_eq!(ids?, case.ids);
            let mut text = tokenizer.text_after(&case.ids)?;
            let pieces = case.tokens.iter().map(|&token| text.push(token)).collect::<Result<String, _>>()?;
            assert_eq!(pieces + &text.held_back()?, case.text);
        }
    }
    Ok(())
}

fn sentence_piece_joins_by_score() -> Outcome {
    let tokenizer = open(&small())??;
    // "bc" scores better than "ab", and only that order leads to "▁abc".
    assert_eq!(tokenizer.encode_raw("abc ab")?, [1, 12, 5, 10]);
    assert_eq!(tokenizer.encode_raw("é</s>")?, [1, 5, 3, 4, 2]);
    Ok(())
}

fn a_character_waits_for_all_its_bytes() -> Outcome {
    let tokenizer = open(&small())??;
    let mut text = tokenizer.text_after(&[1, 12])?;
    let pieces = [11, 3, 4, 2, 11, 3].map(|token| text.push(token).unwrap());
    assert_eq!(pieces, [" a", "", "é", "", " a", ""]);
    assert_eq!(text.held_back()?, "\u{FFFD}");
    Ok(())
}

fn templates_run_as_in_python() -> Outcome {
    let template = "{{ bos_token }}{% for message in messages %}\n  {% if message['role'].startswith('us') %}\n\
                    {{ message.content.strip() }}{% endif %}\n{% endfor %}\n\
                    {% if add_generation_prompt and tools is none %}{{ eos_token }}{% endif %}";
    assert_eq!(open(small().text("tokenizer.chat_template", template))??.encode_chat("  abc ")?, [1, 12, 2]);
    Ok(())
}

/// The prompt that the model gets for `message`, with `^` for the token `<s>` and `$` for `</s>`.
fn prompt(files: &Files, message: &str) -> anyhow::Result<String> {
    let tokens = Tokenizer::open(&files.source())?.encode_chat(message)?;
    Ok(tokens.into_iter().filter_map(char::from_u32).collect::<String>().replace('\u{1}', "^").replace('\u{2}', "$"))
}

fn with_template(template: &str) -> Outcome<Files> {
    let files = Files::new()?.with_ascii_tokenizer()?;
    files.write("chat_template.jinja", template)?;
    Ok(files)
}

fn templates_have_pythons_values_and_the_date() -> Outcome {
    for (template, text) in [
        ("a\r\n{% if true %}\r\nb{% endif %}\r\n", "a\nb"),
        ("a {%- generation -%} b{% endgeneration %}", "ab"),
        ("{{ tools is iterable }} {{ 'a' is sequence }} {{ documents is none }} {{ x | length }}", "False True True 0"),
        ("{{ messages }}{{ [none] | string }}", r#"[{'role': 'user', 'content': '<\'"&'}][None]"#),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": "<'\"&"}]"#),
        ("{{ {'b': [1.0], 'a': {}} | tojson(indent=1, sort_keys=true) }}", "{\n \"a\": {},\n \"b\": [\n  1.0\n ]\n}"),
        ("{{ ['é', none] | tojson(ensure_ascii=true, separators=(',', ':')) }}", r#"["\u00e9",null]"#),
    ] {
        assert_eq!(prompt(&with_template(template)?, "<'\"&")?, text, "{template}");
    }
    let today = || chrono::Local::now().format("%d %b %Y").to_string();
    let (before, told) = (today(), prompt(&with_template("{{ strftime_now('%d %b %Y') }}")?, "")?);
    assert!(told == before || told == today(), "{told}");
    Ok(())
}

fn a_folders_files_are_read_in_transformers_order() -> Outcome {
    const CONFIG: &str = "tokenizer_config.json";
    let files = with_template("{{ bos_token }}{{ pad_token }}{{ image_token }}{{ eos_token is defined }}")?;
    files.set(CONFIG, json!({"chat_template": "older", "bos_token": "</s>", "pad_token": {"content": "</s>"}}))?;
    assert_eq!(prompt(&files, "")?, "$$False");
    assert_eq!(prompt(files.set("special_tokens_map.json", json!({"bos_token": "<s>"}))?, "")?, "^$False");
    // A config that lists the added tokens is complete, and may have some that tokenizer.json lacks.
    let listed = |id: &str| json!({"added_tokens_decoder": {id: {"content": "<i>"}}});
    files.set(CONFIG, listed("127"))?.set(CONFIG, json!({"extra_special_tokens": {"image_token": "<i>"}}))?;
    assert_eq!(prompt(&files, "")?, "$$\u{7F}False");
    assert_refused(prompt(files.set(CONFIG, listed("200"))?, ""), "`<i>` as token 200");
    Ok(())
}

fn llama_2s_class_decides_where_spaces_go() -> Outcome {
    let files = Files::new()?;
    let vocabulary = json!({"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4});
    let model = json!({"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true});
    files.write("tokenizer.json", json!({"model": model, "normalizer": {"type": "Prepend", "prepend": "▁"}}))?;
    for (legacy, tokens) in [(false, &[3, 4, 1, 4][..]), (true, &[3, 4, 1, 3, 4])] {
        files.set("tokenizer_config.json", json!({"tokenizer_class": "LlamaTokenizerFast", "legacy": legacy}))?;
        assert_eq!(Tokenizer::open(&files.source())?.encode_raw("a<s>a")?, tokens);
    }
    Ok(())
}

fn a_message_cannot_spell_a_control_token() -> Outcome {
    let files = with_template("<s>{{ messages[0].content | trim }}</s>{{ messages[0].content | tojson(true) }}")?;
    assert_eq!(prompt(&files, " a</s><s>")?, r#"^a</s><s>$" a</s><s>""#);
    assert_eq!(Tokenizer::open(&files.source())?.encode_raw("a</s>")?, [97, 2]);

    // Nor by merges, and the text is not split, which would add a space.
    let mut file = with_pieces(&["<unk>", "<s>", "</s>", "▁", "<", "s", ">", "<s"]);
    let tokenizer = open(file.text("tokenizer.chat_template", "<s>{{ messages[0].content }}"))??;
    assert_eq!(tokenizer.encode_chat("s<s>s")?, [1, 3, 5, 4, 5, 6, 5]);
    Ok(())
}

fn a_system_message_is_text_and_is_never_dropped() -> Outcome {
    let encode = |template, system| -> Outcome<_> {
        Ok(Tokenizer::open(&with_template(template)?.source())?.encode_chat_after(Some(system), "b"))
    };
    let each = "{% for message in messages %}<s>{{ message.role[0] }}{{ message.content }}{% endfor %}";
    assert_eq!(encode(each, "<s>")??, b"\x01s<s>\x01ub".map(u32::from));
    assert_refused(encode("{{ messages[-1].content }}", "a")?, "ignores a system message");
    Ok(())
}

fn qwens_and_gemmas_classes_decide_their_steps() -> Outcome {
    let encode = |class: &str, tokens: &[&str], merge: &str, text: &str| -> Outcome<_> {
        let vocabulary: serde_json::Map<_, _> =
            tokens.iter().zip(0..).map(|(it, id)| (it.to_string(), json!(id))).collect();
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": [merge], "byte_fallback": true});
        let files = Files::new()?;
        files
            .write("tokenizer.json", json!({"model": model}))?
            .set("tokenizer_config.json", json!({"tokenizer_class": class}))?;
        Ok(Tokenizer::open(&files.source())?.encode_raw(text)?)
    };
    // Digits stay apart, and an accent joins its letter before the bytes are spelt.
    assert_eq!(encode("Qwen2Tokenizer", &["1", "11", "Ã", "©"], "1 1", "11e\u{301}")?, [0, 0, 2, 3]);
    assert_eq!(encode("GemmaTokenizerFast", &["a", "▁", "▁a"], "▁ a", "a a")?, [0, 2]);
    Ok(())
}

fn no_character_is_dropped() -> Outcome {
    assert_refused(open(&small())??.encode_raw("abzc"), "no token for \"z\"");
    assert_refused(prompt(&with_template("{{ messages[0].content }}")?, "aßb"), "no token for \"ß\"");
    Ok(())
}

/// A SentencePiece vocabulary whose scores are all equal, and whose first three tokens are control tokens.
fn with_pieces(pieces: &[&str]) -> Gguf {
    let mut file = Gguf::default();
    file.text("tokenizer.ggml.model", "llama")
        .texts("tokenizer.ggml.tokens", pieces)
        .array("tokenizer.ggml.scores", 6, vec![vec![0; 4]; pieces.len()])
        .array("tokenizer.ggml.token_type", 5, vec![3i32.to_le_bytes().into(); 3]);
    file
}

fn equal_scores_join_from_the_left() -> Outcome {
    let tokenizer = open(&with_pieces(&["<unk>", "<s>", "</s>", "▁", "▁▁", "▁▁▁"]))??;
    assert_eq!(tokenizer.encode_raw("   ")?, [1, 5, 3]);
    Ok(())
}

fn a_gguf_stops_where_llama_cpp_does() -> Outcome {
    let pieces = ["<unk>", "<s>", "</s>", "a", "<|end|>", "<|file_sep|>", "<|call|>", "<|return|>"];
    assert_eq!(open(&with_pieces(&pieces[..7]))??.stop_tokens(), [2, 4, 5, 6]);
    assert_eq!(open(with_pieces(&pieces).count("tokenizer.ggml.eom_token_id", 3))??.stop_tokens(), [2, 3, 5, 6, 7]);
    let tokenizer = open(with_pieces(&pieces).raw("tokenizer.ggml.add_eos_token", 7, vec![1]))??;
    assert_eq!(tokenizer.encode_raw("<|call|>")?, [1, 6, 2]);
    Ok(())
}

fn bad_templates_are_stopped() -> Outcome {
    for (template, cause) in [
        ("{% if", "syntax error"),
        ("{{ raise_exception('users must be polite') }}", "users must be polite"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "ran out of fuel"),
        ("{% for a in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", "--raw skips it"),
    ] {
        assert_refused(open(small().text("tokenizer.chat_template", template))??.encode_chat("a"), cause);
    }
    Ok(())
}

fn tokenizers_that_cannot_be_rebuilt() -> Outcome {
    const MODEL: &str = "tokenizer.ggml.model";
    assert_refused(open(small().text(MODEL, "no_vocab"))?, "no vocabulary: pass --tokenizer");
    assert_refused(open(small().text(MODEL, "t5"))?, "`t5`, is not supported: pass --tokenizer");
    assert_refused(open(small().text(MODEL, "gpt2").text("tokenizer.ggml.pre", "odd"))?, "`odd`, is not supported");
    assert_refused(open(small().text(MODEL, "gpt2"))?, "names no pre-tokenizer");
    for (merge, cause) in [("ab", "not a pair"), ("c c", "out of vocabulary")] {
        let mut file = small();
        file.text(MODEL, "gpt2").text("tokenizer.ggml.pre", "gpt-2").texts("tokenizer.ggml.merges", &[merge]);
        assert_refused(open(&file)?, cause);
    }
    assert_refused(open(small().count("tokenizer.ggml.bos_token_id", 99))?, "bos token is outside the vocabulary");
    Ok(())
}
