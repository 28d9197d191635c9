//! Continuous batching. Whatever a request is served with, it gets the tokens that it gets alone.

use gral::{DType, Device, Stream};
use gral_models::decoder::{Decoder, Precision};
use gral_models::engine::{Engine, Options, PAGE_SIZE, Request, Sampling, Statistics};
use gral_models::files::Source;
use gral_models::text::Tokenizer;
use gral_testing::{Outcome, Test, tests};
use serde_json::json;

use crate::answers::{Keep, alone, ample, finish, serve, upload};
use crate::devices::{is_slow, on_each};
use crate::folders::Files;
use crate::gguf_writer::tiny_gguf;
use crate::support::{SMOLLM2, SMOLLM2_WEIGHTS, assert_close, assert_refused, copy_of, real_folder, tiny_llama};

pub fn all() -> Vec<Test> {
    let groups = [
        on_each(&[], requests_in_too_few_pages_get_the_tokens_of_each_alone),
        on_each(&[], requests_join_and_leave_between_steps),
        on_each(&[], one_bad_request_fails_alone),
        on_each(&[], sampling_depends_on_the_seed_alone),
        on_each(&[], an_fp8_cache_is_close),
        on_each(&[&SMOLLM2_WEIGHTS], smollm2_prompts_in_too_few_pages_get_the_tokens_of_each_alone),
        tests![
            a_shared_prefix_is_computed_once,
            sampled_tokens_follow_the_logits,
            a_long_prompt_does_not_hold_up_decoding
        ],
    ];
    groups.into_iter().flatten().collect()
}

fn tiny(stream: &Stream) -> Outcome<Decoder> {
    upload(stream, &Source::Folder(tiny_llama()), Precision::Exact)
}

/// Tokens from 1 to 47, which every tiny model has.
fn text(seed: usize, length: usize) -> Vec<u32> {
    (0..length).map(|index| 1 + ((index * index * seed + index + seed) % 47) as u32).collect()
}

/// Requests of up to 64 tokens in all. Every other one starts as the first does.
fn mixed_requests(count: usize) -> Vec<Request> {
    let request = |index: usize| {
        let start = text(1, if index.is_multiple_of(2) { 16 + index % 20 } else { 0 });
        Request::greedy(&[start, text(index + 2, 1 + index * 5 % 7)].concat(), 1 + index * 11 % 23)
    };
    (0..count).map(request).collect()
}

/// Serves the requests together, and then each in an engine of its own.
fn check_as_alone(model: &Decoder, stream: &Stream, requests: &[Request], options: Options) -> Outcome<Statistics> {
    let stop_tokens = options.stop_tokens.clone();
    let mut engine = Engine::new(model, stream, options)?;
    let together = serve(&mut engine, requests, Keep::Tokens)?;
    assert_eq!(together.len(), requests.len());
    for (index, (answer, request)) in together.iter().zip(requests.chunks(1)).enumerate() {
        let options = Options { stop_tokens: stop_tokens.clone(), ..ample(model, stream, request) };
        let alone = serve(&mut Engine::new(model, stream, options)?, request, Keep::Tokens)?.remove(0);
        assert_eq!((&answer.tokens, &answer.error), (&alone.tokens, &None), "request {index}");
    }
    Ok(engine.statistics())
}

fn requests_in_too_few_pages_get_the_tokens_of_each_alone(device: &Device) -> Outcome {
    let (stream, requests) =
        (device.stream()?, mixed_requests(if matches!(device.backend(), "cpu" | "cuda") { 30 } else { 8 }));
    let penalty = json!({"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "min_new_tokens": 3});
    let mut preemptions = 0;
    for (name, generation) in [("gemma3", json!({})), ("qwen3-moe", json!({})), ("qwen2", penalty)] {
        let files = Files(copy_of(&format!("architectures/{name}"))?);
        let model = upload(&stream, &files.set("generation_config.json", generation)?.source(), Precision::Exact)?;
        for (sequences, pages, chunk) in [(7, 4, 9), (5, 7, 40)] {
            let options =
                Options { sequences, pages, chunk, stop_tokens: vec![7], ..ample(&model, &stream, &requests) };
            let statistics = check_as_alone(&model, &stream, &requests, options)?;
            assert!(statistics.shared_tokens > 0, "{statistics:?}");
            preemptions += statistics.preemptions;
        }
    }
    // Answers that outgrow the cache together, and have little but their own text to read again.
    let (model, long) = (tiny(&stream)?, [3, 4, 5, 6].map(|seed| Request::greedy(&text(seed, seed), 60)));
    preemptions +=
        check_as_alone(&model, &stream, &long, Options { pages: 7, ..ample(&model, &stream, &long) })?.preemptions;
    assert!(preemptions >= 3, "{preemptions}");
    Ok(())
}

fn smollm2_prompts_in_too_few_pages_get_the_tokens_of_each_alone(device: &Device) -> Outcome {
    let (stream, source) = (device.stream()?, Source::Folder(real_folder(SMOLLM2)?));
    let (model, tokenizer) = (upload(&stream, &source, Precision::Exact)?, Tokenizer::open(&source)?);
    let topics = ["rivers", "the moon", "a red bicycle", "bread", "chess", "old maps", "winter in Norway"];
    let (count, pages) = if is_slow(device) { (2, 4) } else { (50, 14) };
    let mut requests = Vec::new();
    for index in 0..count {
        let more = " Keep it short.".repeat(index % 4) + &format!(" Use {index} words.").repeat(index % 3);
        let prompt = tokenizer.encode_chat(&format!("Write about {}.{more}", topics[index % topics.len()]))?;
        requests.push(Request::greedy(&prompt, if index % 10 == 3 { 36 } else { 2 + index % 5 }));
    }
    let options = Options { sequences: 8, pages, chunk: 48, ..ample(&model, &stream, &requests) };
    let statistics = check_as_alone(&model, &stream, &requests, options)?;
    assert!(statistics.shared_tokens >= (count - 1) * PAGE_SIZE, "{statistics:?}");
    Ok(())
}

fn requests_join_and_leave_between_steps(device: &Device) -> Outcome {
    let stream = device.stream()?;
    let (model, requests) = (tiny(&stream)?, [3, 20, 9].map(|length| Request::greedy(&text(length, length), 12)));
    let mut engine = Engine::new(&model, &stream, Options { sequences: 2, ..ample(&model, &stream, &requests) })?;
    engine.submit(requests[0].clone())?;
    let leaver = engine.submit(requests[1].clone())?;
    let early = (0..4).map(|_| Ok(engine.step()?.len())).collect::<Outcome<Vec<_>>>()?;
    assert_eq!(early, [0, 2, 2, 2]);
    engine.cancel(leaver);
    engine.submit(requests[2].clone())?;
    let answers = finish(&mut engine, Keep::Tokens)?;
    assert_eq!(answers.len(), 2);
    assert_eq!(answers[0].tokens, alone(&model, &stream, &requests[0])?.tokens[3..]);
    assert_eq!(answers[1].tokens, alone(&model, &stream, &requests[2])?.tokens);
    Ok(())
}

fn a_long_prompt_does_not_hold_up_decoding() -> Outcome {
    let stream = Device::open("cpu")?.stream()?;
    let (model, requests) = (tiny(&stream)?, [Request::greedy(&[5], 30), Request::greedy(&text(1, 70), 1)]);
    let mut engine = Engine::new(&model, &stream, Options { chunk: 8, ..ample(&model, &stream, &requests) })?;
    serve(&mut engine, &requests, Keep::Tokens)?;
    assert_eq!((engine.statistics().steps, engine.statistics().computed_tokens), (30, 100));
    Ok(())
}

fn a_shared_prefix_is_computed_once() -> Outcome {
    let stream = Device::open("cpu")?.stream()?;
    let (model, prefix) = (tiny(&stream)?, text(1, 4 * PAGE_SIZE));
    let requests: Vec<_> = (0..10).map(|last| Request::greedy(&[&prefix[..], &[last]].concat(), 8)).collect();
    // The cache holds the prefix once, and a page for each request. All of them fit at the same time.
    let statistics =
        check_as_alone(&model, &stream, &requests, Options { pages: 14, ..ample(&model, &stream, &requests) })?;
    assert_eq!((statistics.computed_tokens, statistics.steps), (prefix.len() + 10 * 8, 2 + 8));

    // A page is shared only after the same text.
    let (first, second) = (text(2, PAGE_SIZE), text(3, PAGE_SIZE));
    let swapped = [[&first, &second], [&second, &first]].map(|[a, b]| Request::greedy(&[a, b, &[1][..]].concat(), 4));
    let options = Options { sequences: 1, ..ample(&model, &stream, &swapped) };
    assert_eq!(check_as_alone(&model, &stream, &swapped, options)?.shared_tokens, 0);
    Ok(())
}

fn one_bad_request_fails_alone(device: &Device) -> Outcome {
    const POISON: u32 = 95;
    let (stream, folder, mut file) = (device.stream()?, tempfile::tempdir()?, tiny_gguf()?);
    file.tensor("token_embd.weight").bytes[POISON as usize * 64..].fill(0xFF);
    let model = upload(&stream, &file.save(folder.path())?, Precision::Exact)?;
    for temperature in [0.0, 0.05] {
        // The bad one is the first to read the page that they all start with.
        let sampling = Sampling { temperature, ..Sampling::GREEDY };
        let request = |last| Request { prompt: [text(1, 20), vec![last]].concat(), limit: 5, sampling };
        let requests = [Request { prompt: vec![4], ..request(0) }, request(POISON), request(1), request(2)];
        let mut engine = Engine::new(&model, &stream, Options { pages: 6, ..ample(&model, &stream, &requests) })?;
        assert_refused(engine.submit(Request::greedy(&[], 1)), "no tokens");
        assert_refused(engine.submit(Request::greedy(&[96], 1)), "token 96 is outside the model's vocabulary");
        assert_refused(engine.submit(Request::greedy(&[1; 20], 7)), "26 tokens, and the cache has room for 25");
        assert_refused(engine.submit(Request::greedy(&[1], usize::MAX)), "past the model's context");
        assert_refused(
            engine.submit(Request { sampling: Sampling { top_p: f32::NAN, ..sampling }, ..request(1) }),
            "top-p",
        );
        let answers = serve(&mut engine, &requests, Keep::Tokens)?;
        assert!(answers[1].tokens.is_empty() && answers[1].error.as_ref().is_some_and(|it| it.contains("not finite")));
        for index in [0, 2, 3] {
            assert_eq!(
                (&answers[index].tokens, &answers[index].error),
                (&alone(&model, &stream, &requests[index])?.tokens, &None)
            );
        }
    }
    Ok(())
}

fn sampling_depends_on_the_seed_alone(device: &Device) -> Outcome {
    let stream = device.stream()?;
    let (model, mut requests) = (tiny(&stream)?, mixed_requests(10));
    for (index, request) in requests.iter_mut().enumerate() {
        let (temperature, top_k) = ([1.0, 0.0, 2.5][index % 3], [0, 5][index % 2]);
        let (top_p, min_p) = [(1.0, 0.0), (0.8, 0.0), (1.0, 0.1), (0.95, 0.02)][index % 4];
        request.sampling = Sampling { temperature, top_k, top_p, min_p, seed: index as u64 / 2 };
    }
    let options = Options { sequences: 4, pages: 6, chunk: 11, ..ample(&model, &stream, &requests) };
    check_as_alone(&model, &stream, &requests, options)?;

    let tokens =
        |sampling| alone(&model, &stream, &Request { prompt: vec![1], limit: 12, sampling }).map(|it| it.tokens);
    let (warm, greedy) = (Sampling { temperature: 1.0, ..Sampling::GREEDY }, tokens(Sampling::GREEDY)?);
    assert_ne!(tokens(warm)?, greedy);
    assert_ne!(tokens(warm)?, tokens(Sampling { seed: 1, ..warm })?);
    for narrowest in [Sampling { top_k: 1, ..warm }, Sampling { top_p: 0.0, ..warm }, Sampling { min_p: 1.0, ..warm }] {
        assert_eq!(tokens(narrowest)?, greedy, "{narrowest:?}");
    }
    Ok(())
}

/// Over neighbouring seeds, and for the second token as for the first, which would be skewed if the two shared a draw.
fn sampled_tokens_follow_the_logits() -> Outcome {
    const DRAWS: usize = 6000;
    let stream = Device::open("cpu")?.stream()?;
    let model = tiny(&stream)?;
    let sampling = |seed| Sampling { temperature: 1.5, top_k: 3, seed, ..Sampling::GREEDY };
    let requests: Vec<_> =
        (0..DRAWS as u64).map(|seed| Request { prompt: vec![9], limit: 2, sampling: sampling(seed) }).collect();
    let answers =
        serve(&mut Engine::new(&model, &stream, ample(&model, &stream, &requests[..200]))?, &requests, Keep::Tokens)?;

    let likeliest = |prompt: &[u32]| -> Outcome<Vec<(u32, f32)>> {
        let logits = alone(&model, &stream, &Request::greedy(prompt, 1))?.logits.remove(0);
        let mut weights: Vec<_> = (0..).zip(logits.iter().map(|logit| (logit / 1.5).exp())).collect();
        weights.sort_by(|a, b| b.1.total_cmp(&a.1));
        let total: f32 = weights[..3].iter().map(|it| it.1).sum();
        Ok(weights[..3].iter().map(|&(token, weight)| (token, weight / total)).collect())
    };
    let (mut chi_squared, mut seen) = (0.0, 0);
    for (first, of_first) in likeliest(&[9])? {
        for (second, of_second) in likeliest(&[9, first])? {
            let count = answers.iter().filter(|answer| answer.tokens == [first, second]).count();
            let expected = of_first * of_second * DRAWS as f32;
            chi_squared += (count as f32 - expected).powi(2) / expected;
            seen += count;
        }
    }
    assert_eq!(seen, DRAWS);
    // With 8 degrees of freedom, one fair run in a thousand is above this.
    assert!(chi_squared < 26.1, "{chi_squared}");
    Ok(())
}

fn an_fp8_cache_is_close(device: &Device) -> Outcome {
    let stream = device.stream()?;
    let model = upload(&stream, &Files(copy_of("architectures/qwen3")?).source(), Precision::Fast)?;
    let requests = [Request::greedy(&text(3, 40), 1)];
    let mut engine =
        Engine::new(&model, &stream, Options { cache: DType::F8E4M3, ..ample(&model, &stream, &requests) })?;
    let (got, wide) = (serve(&mut engine, &requests, Keep::Logits)?.remove(0), alone(&model, &stream, &requests[0])?);
    assert_ne!(got.logits, wide.logits);
    assert_close(&got.logits[0], &wide.logits[0], 0.4);
    Ok(())
}
