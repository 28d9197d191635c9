//! Downloads, from a stand-in hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gral_models::files::{Folder, Hub, Source};
use gral_testing::{Outcome, Test, tests};
use serde_json::json;
use tempfile::TempDir;

use crate::program::{assert_fails, program};
use crate::support::assert_refused;

const ID: &str = "owner/model";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// Of every file.
const CONTENTS: &str = r#"{"model_type": "gpt2"}"#;
const SPOILT: &str = r#"{"model_type": "gpt3"}"#;
/// From `git hash-object` on the contents and on their LFS pointer, and from `sha256sum`.
const BLOB: &str = "7eb84e812bad01767dcf9cf8a2d84ef428949cad";
const POINTER: &str = "d022d5e85fdb17eee6b879249b7ece0719b8d6db";
const SHA256: &str = "329499c21b8237d40a7e26b76870bfdcf3b31695c68ab84592eedf75538152ff";
/// All but the first are in LFS.
const FILES: [&str; 12] = [
    "config.json",
    "weights",
    "m-BF16.gguf",
    "mmproj-m-F16.gguf",
    "m-q4_k_m.gguf",
    "m-q4_k_m-00001-of-00002.gguf",
    "m-q4_k_m-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "m-Q2_K.gguf",
    "m-UD-Q2_K.gguf",
    "../m-Q6_K.gguf",
];

pub fn all() -> Vec<Test> {
    tests![
        a_file_is_downloaded_once,
        two_at_once_download_once,
        a_download_cut_short_resumes,
        a_server_that_ignores_ranges_starts_over,
        a_passing_failure_is_tried_again,
        a_lasting_failure_is_not_kept,
        a_silent_hub_is_given_up_on,
        the_token_stays_with_the_hub,
        the_shared_cache_is_used,
        a_tag_chooses_a_gguf_model,
        refusals_say_what_to_do,
        the_program_reads_the_variables,
    ]
}

struct Server {
    address: String,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
    cache: TempDir,
}

impl Server {
    fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Outcome<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = format!("http://{}", listener.local_addr()?);
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let lines = BufReader::new(&connection).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").to_lowercase();
                log.lock().unwrap().push(request.clone());
                // A client that has hung up is no fault of the server's.
                _ = connection.write_all(answer(&request).as_bytes());
            }
        });
        Ok(Self { address, requests, cache: tempfile::tempdir()? })
    }

    /// Answers the first `count` requests for a file's contents with `failure`, and all others as `otherwise` does.
    fn failing(count: usize, failure: String, otherwise: fn(&str) -> String) -> Outcome<Self> {
        let seen = AtomicUsize::new(0);
        Self::start(move |request| match is_for_contents(request) && seen.fetch_add(1, Relaxed) < count {
            true => failure.clone(),
            false => otherwise(request),
        })
    }

    fn hub(&self) -> Hub {
        Hub {
            endpoint: self.address.clone(),
            token: Some("made-up".into()),
            offline: false,
            timeout: Duration::from_secs(60),
            cache: self.cache.path().into(),
            shared_cache: None,
        }
    }

    fn offline(&self) -> Hub {
        Hub { offline: true, ..self.hub() }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn response(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len())
}

fn is_for_contents(request: &str) -> bool {
    request.starts_with(&format!("get /{ID}/resolve/{COMMIT}/"))
}

/// A hub with nothing wrong.
fn sound(request: &str) -> String {
    let start =
        request.split_once("range: bytes=").and_then(|(_, range)| range.split('-').next()?.parse::<usize>().ok());
    if request.starts_with(&format!("get /api/models/{ID}/revision/")) {
        let files = FILES.map(|name| json!({"rfilename": name}));
        response("200 OK", "", &json!({"id": ID, "sha": COMMIT, "siblings": files}).to_string())
    } else if request.starts_with(&format!("get /api/models/{ID}/tree/{COMMIT}")) {
        let files = FILES.map(|name| match name {
            "config.json" => json!({"type": "file", "path": name, "size": CONTENTS.len(), "oid": BLOB}),
            _ => json!({"type": "file", "path": name, "size": CONTENTS.len(), "oid": POINTER, "lfs": {"oid": SHA256}}),
        });
        response("200 OK", "", &json!(files).to_string())
    } else if let Some(start) = start {
        response("206 Partial Content", "", &CONTENTS[start..])
    } else {
        let etag = if request.contains("config.json") { BLOB } else { SHA256 };
        response("200 OK", &format!("etag: \"{etag}\"\r\nx-repo-commit: {COMMIT}\r\n"), CONTENTS)
    }
}

fn with_no_tree(request: &str) -> String {
    if request.contains("/tree/") { response("404 Not Found", "", "") } else { sound(request) }
}

fn fetch_file(hub: &Hub, name: &str) -> anyhow::Result<String> {
    Ok(fs::read_to_string(Folder::on_hub(hub, ID)?.file(name)?)?)
}

fn fetch(hub: &Hub) -> anyhow::Result<String> {
    fetch_file(hub, "weights")
}

fn a_file_is_downloaded_once() -> Outcome {
    let server = Server::start(sound)?;
    for hub in [server.hub(), server.hub(), server.offline()] {
        assert_eq!(fetch(&hub)?, CONTENTS);
        assert_eq!(Folder::on_hub(&hub, ID)?.find_any(&["absent"])?, None);
        // The list, the tree, and the file's headers and contents.
        assert_eq!(server.requests().len(), 4);
    }
    // A file that the model has is not taken for absent because it is not here.
    assert_refused(Folder::on_hub(&server.offline(), ID)?.find_any(&["config.json"]), "HF_HUB_OFFLINE is set");
    Ok(())
}

fn two_at_once_download_once() -> Outcome {
    let server = Server::start(sound)?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(fetch(&server.hub()).unwrap(), CONTENTS));
        }
    });
    assert_eq!(server.requests().iter().filter(|request| is_for_contents(request)).count(), 1);
    Ok(())
}

/// Hangs up after five bytes of each of its first three answers, and then behaves as `later`.
fn hangs_up(later: fn(&str) -> String) -> Outcome<Server> {
    let seen = AtomicUsize::new(0);
    let server = Server::start(move |request| match is_for_contents(request) && seen.fetch_add(1, Relaxed) < 3 {
        true => {
            let whole = sound(request);
            whole[..whole.find("\r\n\r\n").unwrap() + 4 + 5].into()
        }
        false => later(request),
    })?;
    assert_refused(fetch(&server.hub()), "cut short after 15 bytes");
    assert_refused(fetch(&server.offline()), "cannot download weights");
    Ok(server)
}

fn a_download_cut_short_resumes() -> Outcome {
    let server = hangs_up(sound)?;
    assert_eq!(fetch(&server.hub())?, CONTENTS);
    assert!(server.requests().last().is_some_and(|request| request.contains("range: bytes=15-")));
    Ok(())
}

fn a_server_that_ignores_ranges_starts_over() -> Outcome {
    assert_eq!(fetch(&hangs_up(|request| sound(&request.replace("range:", "")))?.hub())?, CONTENTS);
    let refuses = hangs_up(|request| match request.contains("range:") {
        true => response("416 Range Not Satisfiable", "", ""),
        false => sound(request),
    })?;
    assert_eq!(fetch(&refuses.hub())?, CONTENTS);
    Ok(())
}

/// Each with what the error says if it lasts.
fn failures() -> [(String, &'static str); 5] {
    [
        (response("404 Not Found", "x-error-code: EntryNotFound\r\n", ""), "not found"),
        (response("200 OK", "content-type: text/html\r\n", "<p>Log in"), "not the file that the hub lists"),
        (response("200 OK", "", &format!("{CONTENTS}\n")), "not the file that the hub lists"),
        (response("200 OK", "", SPOILT), "not the file that the hub lists"),
        ("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{\"mod".into(), "cut short"),
    ]
}

fn a_passing_failure_is_tried_again() -> Outcome {
    let busy = ["429 Too Many Requests", "502 Bad Gateway"].map(|status| response(status, "", "<p>Later"));
    for failure in failures().map(|(failure, _)| failure).into_iter().chain(busy).chain([String::new()]) {
        assert_eq!(fetch(&Server::failing(1, failure, sound)?.hub())?, CONTENTS);
    }
    Ok(())
}

fn a_lasting_failure_is_not_kept() -> Outcome {
    for (failure, cause) in failures() {
        for (name, otherwise) in
            ["config.json", "weights"].into_iter().flat_map(|it| [sound, with_no_tree].map(|f| (it, f)))
        {
            let server = Server::failing(3, failure.clone(), otherwise)?;
            assert_refused(fetch_file(&server.hub(), name), cause);
            assert_refused(fetch_file(&server.offline(), name), "HF_HUB_OFFLINE is set");
            assert_eq!(fetch_file(&server.hub(), name)?, CONTENTS);
        }
    }
    Ok(())
}

fn a_silent_hub_is_given_up_on() -> Outcome {
    let (silent, server) = (TcpListener::bind("127.0.0.1:0")?, Server::start(sound)?);
    let hub = Hub {
        endpoint: format!("http://{}", silent.local_addr()?),
        timeout: Duration::from_millis(50),
        ..server.hub()
    };
    assert_refused(fetch(&hub), "the hub was silent");
    Ok(())
}

fn the_token_stays_with_the_hub() -> Outcome {
    let storage = Server::start(|_| response("200 OK", "", CONTENTS))?;
    let elsewhere = format!("location: {}/blob\r\n", storage.address);
    let hub = Server::start(move |request| match request.contains("/resolve/") {
        true => response("302 Found", &elsewhere, ""),
        false => sound(request),
    })?;
    assert_eq!(fetch(&hub.hub())?, CONTENTS);
    assert!(hub.requests().iter().all(|request| request.contains("authorization: bearer made-up")));
    assert!(storage.requests().iter().all(|request| !request.contains("authorization")));
    Ok(())
}

fn the_shared_cache_is_used() -> Outcome {
    let (server, shared) = (Server::start(sound)?, tempfile::tempdir()?);
    let (files, absent) = (format!("snapshots/{COMMIT}"), format!(".no_exist/{COMMIT}"));
    for (folder, name, text) in [("refs", "main", COMMIT), (&files, "weights", "kept"), (&absent, "absent", "")] {
        let folder = shared.path().join("models--owner--model").join(folder);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(name), text)?;
    }
    let hub = Hub { shared_cache: Some(shared.path().into()), ..server.hub() };
    assert_eq!((fetch(&hub)?.as_str(), Folder::on_hub(&hub, ID)?.find_any(&["absent"])?), ("kept", None));
    assert!(server.requests().is_empty());
    assert_eq!(fetch_file(&hub, "config.json")?, CONTENTS);
    Ok(())
}

fn a_tag_chooses_a_gguf_model() -> Outcome {
    let server = Server::start(sound)?;
    for hub in [server.hub(), server.offline()] {
        for (tag, index) in [("Q4_K_M", 4), ("bf16", 2), ("Q8_0", 7), ("m-Q2_K", 9), ("m-UD-Q2_K.gguf", 10)] {
            let Source::File(path) = Source::gguf_on_hub(&hub, ID, tag)? else { panic!("{tag} is no file") };
            assert!(path.ends_with(FILES[index]), "{tag}: {path:?}");
        }
        assert_eq!(fetch_file(&server.offline(), FILES[8])?, CONTENTS);
        for (tag, cause) in
            [("F16", "but has m-BF16.gguf"), ("Q4_K", "no GGUF file for"), ("Q2_K", "several"), ("Q6_K", "outside it")]
        {
            assert_refused(Source::gguf_on_hub(&hub, ID, tag), cause);
        }
    }
    Ok(())
}

fn refusals_say_what_to_do() -> Outcome {
    for (status, headers, body, cause) in [
        ("401 Unauthorized", "", "", "set HF_TOKEN"),
        ("404 Not Found", "", "", "no such model"),
        ("503 Service Unavailable", "", "", "503"),
        ("302 Found", "location: /again\r\n", "", "too many redirects"),
        ("200 OK", "", "<p>Log in", "check the proxy"),
        ("200 OK", "", r#"{"id": "a/b", "sha": "../up", "siblings": []}"#, "names the commit `../up`"),
    ] {
        let server = Server::start(move |_| response(status, headers, body))?;
        assert_refused(fetch(&server.hub()), cause);
        assert_refused(fetch(&server.offline()), "HF_HUB_OFFLINE is set");
    }
    Ok(())
}

fn the_program_reads_the_variables() -> Outcome {
    let server = Server::start(sound)?;
    fs::write(server.cache.path().join("token"), "saved\n")?;
    let run = |model: &str, cache: &str, shared_cache: &str, offline: &str, token: &str| {
        Command::new(program())
            .args(["generate", "--device", "cpu", "--model", model, "a"])
            .envs([("HF_ENDPOINT", server.address.as_str()), ("HF_TOKEN", token), ("HF_HUB_OFFLINE", offline)])
            .env("HF_HOME", server.cache.path())
            .env_remove("HF_TOKEN_PATH")
            .env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN")
            .env("GRAL_CACHE_DIR", server.cache.path().join(cache))
            .env("HF_HUB_CACHE", server.cache.path().join(shared_cache))
            .output()
    };
    assert_fails(run(ID, "first", "empty", "1", "made-up")?, 1, "HF_HUB_OFFLINE is set");
    assert_fails(run(ID, "first", "empty", "0", "made-up")?, 1, "the architecture is `gpt2`");
    assert_fails(run(ID, "second", "first/models", "0", "made-up")?, 1, "the architecture is `gpt2`");
    // The config, once, and no weights of a model that cannot run.
    assert_eq!(server.requests().len(), 4);
    assert!(server.requests().iter().all(|request| request.contains("authorization: bearer made-up")));
    assert_fails(run("owner/model:BF16", "third", "empty", "0", "")?, 1, "m-BF16.gguf: it is not a GGUF file");
    assert!(server.requests()[4].contains("authorization: bearer saved"));
    Ok(())
}
