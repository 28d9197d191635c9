//! Downloads, from a stand-in hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use gral_models::files::{Folder, Hub};
use gral_testing::{Outcome, Test, tests};
use tempfile::TempDir;

use crate::program::{assert_fails, program};
use crate::support::assert_refused;

const ID: &str = "owner/model";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const CONTENTS: &str = "the weights of a model";

pub fn all() -> Vec<Test> {
    tests![
        a_file_is_downloaded_once,
        two_at_once_download_once,
        a_download_cut_short_resumes,
        a_server_that_ignores_ranges_starts_over,
        a_body_of_unknown_length_is_refused,
        a_passing_failure_is_not_kept,
        the_token_stays_with_the_hub,
        the_shared_cache_is_used,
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
    /// Answers each GET with `answer(request)`, and each HEAD with the commit.
    fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Outcome<Self> {
        Self::start_raw(move |request| match request.starts_with("head") {
            true => response("200 OK", &format!("x-repo-commit: {COMMIT}\r\n"), ""),
            false => answer(request),
        })
    }

    fn start_raw(answer: impl Fn(&str) -> String + Send + 'static) -> Outcome<Self> {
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

    fn hub(&self) -> Hub {
        let cache = self.cache.path().into();
        Hub { endpoint: self.address.clone(), token: None, offline: false, cache, shared_cache: None }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn response(status: &str, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len())
}

fn serve_weights(request: &str) -> String {
    match request.starts_with(&format!("get /{ID}/resolve/{COMMIT}/weights ")) {
        true => response("200 OK", "", CONTENTS),
        false => response("404 Not Found", "x-error-code: EntryNotFound\r\n", ""),
    }
}

fn fetch(hub: &Hub) -> anyhow::Result<String> {
    Ok(fs::read_to_string(Folder::on_hub(hub, ID)?.file("weights")?)?)
}

fn a_file_is_downloaded_once() -> Outcome {
    let server = Server::start(serve_weights)?;
    for _ in 0..2 {
        assert_eq!(fetch(&server.hub())?, CONTENTS);
        assert_eq!(Folder::on_hub(&server.hub(), ID)?.find_any(&["absent"])?, None);
        assert_eq!(server.requests().len(), 3);
    }
    Ok(())
}

fn two_at_once_download_once() -> Outcome {
    let server = Server::start(serve_weights)?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(fetch(&server.hub()).unwrap(), CONTENTS));
        }
    });
    assert_eq!(server.requests().iter().filter(|request| request.starts_with("get")).count(), 1);
    Ok(())
}

/// Hangs up five bytes before the end of its first answer, and then behaves as `later`.
fn hangs_up_once(later: fn(&str) -> String) -> Outcome<Server> {
    let has_hung_up = AtomicBool::new(false);
    let server = Server::start(move |request| match has_hung_up.swap(true, Ordering::Relaxed) {
        true => later(request),
        false => serve_weights(request).trim_end_matches("model").into(),
    })?;
    assert_refused(fetch(&server.hub()), "cut short after 17 bytes");
    assert_refused(fetch(&Hub { offline: true, ..server.hub() }), "has no weights");
    Ok(server)
}

fn a_download_cut_short_resumes() -> Outcome {
    let server = hangs_up_once(|request| match request.contains("range: bytes=17-") {
        true => response("206 Partial Content", "content-range: bytes 17-21/22\r\n", "model"),
        false => response("400 Bad Request", "", ""),
    })?;
    assert_eq!(fetch(&server.hub())?, CONTENTS);
    Ok(())
}

fn a_server_that_ignores_ranges_starts_over() -> Outcome {
    assert_eq!(fetch(&hangs_up_once(serve_weights)?.hub())?, CONTENTS);
    let refuses = hangs_up_once(|request| match request.contains("range:") {
        true => response("416 Range Not Satisfiable", "", ""),
        false => serve_weights(request),
    })?;
    assert_eq!(fetch(&refuses.hub())?, CONTENTS);
    Ok(())
}

fn a_body_of_unknown_length_is_refused() -> Outcome {
    let unframed = Server::start(|_| "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nthe wei".into())?;
    assert_refused(fetch(&unframed.hub()), "does not say how long");
    let unfinished = Server::start(|_| "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nthe\r\n".into())?;
    assert_refused(fetch(&unfinished.hub()), "cut short");
    Ok(())
}

fn a_passing_failure_is_not_kept() -> Outcome {
    let fails_once = |failure: String| {
        let has_failed = AtomicBool::new(false);
        Server::start(move |request| match has_failed.swap(true, Ordering::Relaxed) {
            true => serve_weights(request),
            false => failure.clone(),
        })
    };
    for status in ["404 Not Found", "429 Too Many Requests", "502 Bad Gateway"] {
        assert_eq!(fetch(&fails_once(response(status, "", ""))?.hub())?, CONTENTS);
    }
    let proxy = fails_once(response("200 OK", "content-type: text/html; charset=utf-8\r\n", "<p>Log in"))?;
    assert_refused(fetch(&proxy.hub()), "a web page");
    assert_eq!(fetch(&proxy.hub())?, CONTENTS);
    Ok(())
}

fn the_token_stays_with_the_hub() -> Outcome {
    let storage = Server::start(|_| response("200 OK", "", CONTENTS))?;
    let elsewhere = format!("location: {}/blob\r\n", storage.address);
    let hub = Server::start(move |request| match request.starts_with("get /moved ") {
        true => response("302 Found", &elsewhere, ""),
        false => response("307 Temporary Redirect", "location: /moved\r\n", ""),
    })?;
    assert_eq!(fetch(&Hub { token: Some("made-up".into()), ..hub.hub() })?, CONTENTS);
    assert!(hub.requests().iter().all(|request| request.contains("authorization: bearer made-up")));
    assert!(!storage.requests()[0].contains("authorization"));
    Ok(())
}

fn the_shared_cache_is_used() -> Outcome {
    let (server, shared) = (Server::start(serve_weights)?, tempfile::tempdir()?);
    for (folder, name, text) in [("refs".into(), "main", COMMIT), (format!("snapshots/{COMMIT}"), "weights", "kept")] {
        let folder = shared.path().join("models--owner--model").join(folder);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(name), text)?;
    }
    assert_eq!(fetch(&Hub { shared_cache: Some(shared.path().into()), ..server.hub() })?, "kept");
    assert!(server.requests().is_empty());
    Ok(())
}

fn refusals_say_what_to_do() -> Outcome {
    for (status, headers, cause) in [
        ("401 Unauthorized", "", "set HF_TOKEN"),
        ("404 Not Found", "", "no such model"),
        ("503 Service Unavailable", "", "503"),
        ("302 Found", "location: /again\r\n", "redirects more than"),
    ] {
        let server = Server::start_raw(move |_| response(status, headers, ""))?;
        assert_refused(fetch(&server.hub()), cause);
        assert_refused(fetch(&Hub { offline: true, ..server.hub() }), "HF_HUB_OFFLINE is set");
    }
    Ok(())
}

fn the_program_reads_the_variables() -> Outcome {
    let server = Server::start(|_| response("200 OK", "", r#"{"model_type": "gpt2"}"#))?;
    fs::write(server.cache.path().join("token"), "saved\n")?;
    let run = |cache: &str, shared_cache: &str, offline: &str, token: &str| {
        Command::new(program())
            .args(["generate", "--device", "cpu", "--model", ID, "a"])
            .envs([("HF_ENDPOINT", server.address.as_str()), ("HF_TOKEN", token), ("HF_HUB_OFFLINE", offline)])
            .env("HF_HOME", server.cache.path())
            .env_remove("HF_TOKEN_PATH")
            .env("GRAL_CACHE_DIR", server.cache.path().join(cache))
            .env("HF_HUB_CACHE", server.cache.path().join(shared_cache))
            .output()
    };
    assert_fails(run("first", "empty", "1", "made-up")?, 1, "HF_HUB_OFFLINE is set");
    assert_fails(run("first", "empty", "0", "made-up")?, 1, "the architecture is `gpt2`");
    assert_fails(run("second", "first/models", "0", "made-up")?, 1, "the architecture is `gpt2`");
    // The commit and the config, once, and no weights of a model that cannot run.
    assert_eq!(server.requests().len(), 2);
    assert!(server.requests().iter().all(|request| request.contains("authorization: bearer made-up")));
    assert_fails(run("third", "empty", "0", "")?, 1, "the architecture is `gpt2`");
    assert!(server.requests()[2].contains("authorization: bearer saved"));
    Ok(())
}
