//! Downloads over HTTP. A file gets its name only when all of it has arrived.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::Body;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};

const MAX_REDIRECTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(60);
/// The pause before each further try.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// Smaller files arrive too quickly to be worth a progress bar.
const QUIET_BYTES: u64 = 1 << 20;

pub(super) struct Client {
    agent: ureq::Agent,
    endpoint: String,
    token: Option<String>,
}

impl Client {
    pub(super) fn new(endpoint: &str, token: Option<String>) -> Self {
        #[allow(deprecated, reason = "rustls prefers aws-lc, which takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider)
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("gral-models/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .build();
        Self { agent: config.new_agent(), endpoint: endpoint.trim_end_matches('/').into(), token }
    }

    /// The commit that the hub serves `path` from, if it says.
    pub(super) fn commit_of(&self, path: &str) -> Result<Option<String>> {
        let response = self.request(Method::HEAD, path, 0)?;
        ensure!(response.status() != 404, "the hub has no such model, or it has no config.json");
        check_status(&response)?;
        Ok(header(&response, "x-repo-commit").map(String::from))
    }

    /// Downloads `path` as `target`. Returns false if the hub has no such file.
    pub(super) fn download(&self, path: &str, target: &Path, may_resume: bool) -> Result<bool> {
        let partial = target.with_added_extension("partial");
        let open = |path: &Path| {
            let file = File::options().create(true).write(true).truncate(false).open(path);
            file.with_context(|| format!("cannot write {}", path.display()))
        };
        // Another process may want the same file: one downloads it, and the other waits and finds it there.
        let lock = open(&target.with_added_extension("lock"))?;
        lock.lock().context("cannot lock the download")?;
        if target.is_file() {
            return Ok(true);
        }

        let had = if may_resume { partial.metadata().map_or(0, |metadata| metadata.len()) } else { 0 };
        let mut response = self.request(Method::GET, path, had)?;
        let resumes = response.status() == 206
            && header(&response, "content-range").is_some_and(|range| range.starts_with(&format!("bytes {had}-")));
        if !resumes && matches!(response.status().as_u16(), 206 | 416) {
            response = self.request(Method::GET, path, 0)?;
        }
        if response.status() == 404 {
            return Ok(false);
        }
        check_status(&response)?;
        ensure!(resumes || response.status() == 200, "the server answered {}", response.status());

        // No file of a model is a web page, but a proxy's refusal or login form often is, with status 200.
        let is_page = header(&response, "content-type").is_some_and(|kind| kind.starts_with("text/html"));
        ensure!(!is_page, "the server sent a web page in place of the file: check the proxy and HF_ENDPOINT");

        let start = if resumes { had } else { 0 };
        let total = if resumes {
            header(&response, "content-range").and_then(|range| range.rsplit('/').next()?.parse().ok())
        } else {
            response.body().content_length()
        };
        ensure!(
            total.is_some() || header(&response, "transfer-encoding") == Some("chunked"),
            "the server does not say how long the file is, so a download cut short could not be told from a whole one"
        );

        let mut file = open(&partial)?;
        file.set_len(start)?;
        file.seek(SeekFrom::Start(start))?;
        let bar = progress_bar(target, start, total)?;
        let copied = io::copy(&mut bar.wrap_read(response.body_mut().as_reader()), &mut file);
        bar.finish_and_clear();
        let length = file.stream_position()?;
        let cut_short = || format!("the download was cut short after {length} bytes (run again to go on with it)");
        copied.with_context(cut_short)?;
        ensure!(total.is_none_or(|total| total == length), cut_short());
        file.sync_all()?;
        drop(file);
        fs::rename(&partial, target)?;
        Ok(true)
    }

    /// Asks for `path` from byte `start` on, and asks again after a failure that may pass.
    fn request(&self, method: Method, path: &str, start: u64) -> Result<Response<Body>> {
        for (tries, pause) in PAUSES.into_iter().enumerate() {
            let outcome = self.request_once(method.clone(), path, start);
            let may_pass = match &outcome {
                // An absence is remembered, so unless the hub itself names it, it must be seen twice.
                Ok(response) if response.status() == 404 => tries == 0 && header(response, "x-error-code").is_none(),
                Ok(response) => response.status() == 429 || response.status().is_server_error(),
                Err(error) => matches!(error.downcast_ref(), Some(ureq::Error::Io(_))),
            };
            if !may_pass {
                return outcome;
            }
            std::thread::sleep(pause);
        }
        self.request_once(method, path, start)
    }

    /// It follows redirects itself, to keep the token from other hosts.
    fn request_once(&self, method: Method, path: &str, start: u64) -> Result<Response<Body>> {
        let mut url = format!("{}/{path}", self.endpoint);
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::builder().method(method.clone()).uri(&url);
            if let Some(token) = self.token.as_ref().filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let request = request.body(()).context("HF_ENDPOINT or HF_TOKEN is malformed")?;
            let response = self.agent.run(request).with_context(|| format!("cannot reach {}", origin(&url)))?;
            let names_commit = method == Method::HEAD && header(&response, "x-repo-commit").is_some();
            url = match header(&response, "location") {
                Some(location) if response.status().is_redirection() && !names_commit => resolve(&url, location),
                _ => return Ok(response),
            };
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn check_status(response: &Response<Body>) -> Result<()> {
    let status = response.status();
    match status.as_u16() {
        200..=399 => Ok(()),
        401 | 403 => bail!("the hub answered {status}: check the name, and set HF_TOKEN for a private or gated model"),
        _ => bail!("the hub answered {status}"),
    }
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}

fn resolve(base: &str, location: &str) -> String {
    if location.starts_with("http://") || location.starts_with("https://") {
        location.into()
    } else if location.starts_with('/') {
        format!("{}{location}", origin(base))
    } else {
        format!("{}/{location}", base.rsplit_once('/').map_or(base, |(folder, _)| folder))
    }
}

fn progress_bar(target: &Path, start: u64, total: Option<u64>) -> Result<ProgressBar> {
    let Some(total) = total.filter(|&total| total >= QUIET_BYTES) else { return Ok(ProgressBar::hidden()) };
    let name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if !io::stderr().is_terminal() {
        // The download goes on if standard error is closed or full.
        let _ = writeln!(io::stderr(), "downloading {name} ({})", indicatif::HumanBytes(total));
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")?;
    Ok(ProgressBar::new(total).with_style(style).with_message(name).with_position(start))
}
