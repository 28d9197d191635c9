//! Downloads through `hf-hub`. A file gets its name only when it has the size and the hash that the hub gives for it.
//!
//! `hf-hub`'s own cache is not used: it checks neither, keeps any 404 for good, and cannot resume.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, TryStreamExt};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepository, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::runtime::{self, Runtime};

use super::Hub;

/// For a transfer that breaks off or arrives spoilt. `hf-hub` itself repeats the requests that a server turns down.
const TRIES: usize = 3;
/// Smaller files arrive too quickly to be worth a progress bar.
const QUIET_BYTES: u64 = 1 << 20;

/// What the hub says of a file.
#[derive(Clone)]
struct Expected {
    size: u64,
    hash: Hash,
}

#[derive(Clone)]
enum Hash {
    /// Git's name for the file.
    Blob(String),
    /// Git's name for the LFS pointer that stands for it, which holds its SHA-256.
    Pointer(String),
    Sha256(String),
    Unknown,
}

pub(super) struct Client {
    runtime: Runtime,
    repository: HFRepository<RepoTypeModel>,
    timeout: Duration,
    /// Of the one commit that is asked for.
    tree: OnceLock<BTreeMap<String, Expected>>,
}

impl Client {
    pub(super) fn new(hub: &Hub, id: &str) -> Result<Self> {
        let builder = HFClient::builder().endpoint(&hub.endpoint).retry_max_attempts(TRIES);
        let builder = hub.token.iter().fold(builder, |builder, token| builder.token(token));
        let (owner, name) = hf_hub::split_id(id);
        Ok(Self {
            runtime: runtime::Builder::new_current_thread().enable_all().build()?,
            repository: builder.build().context("cannot use HF_ENDPOINT")?.model(owner, name),
            timeout: hub.timeout,
            tree: OnceLock::new(),
        })
    }

    fn wait<T>(&self, request: impl Future<Output = HFResult<T>>) -> Result<T> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(self.timeout, request).await });
        outcome.map_err(|_| anyhow!("the hub was silent for {:?} (HF_HUB_DOWNLOAD_TIMEOUT)", self.timeout))?.map_err(
            |error| {
                let advice = match &error {
                    HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                        "check the name, and for a private or gated model set HF_TOKEN or run `hf auth login`"
                    }
                    HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => "the hub has no such model",
                    HFError::Request { source, .. } if source.is_decode() => {
                        "the answer is cut short or is not the hub's: check the proxy and HF_ENDPOINT"
                    }
                    _ => return error.into(),
                };
                anyhow::Error::new(error).context(advice)
            },
        )
    }

    /// The commit that `revision` names, and its files.
    pub(super) fn list(&self, revision: &str) -> Result<(String, Vec<String>)> {
        let info = self.wait(self.repository.info().revision(revision).send())?;
        let (commit, files) = info.sha.zip(info.siblings).context("the hub does not list the model's files")?;
        Ok((commit, files.into_iter().map(|file| file.rfilename).collect()))
    }

    fn expected(&self, commit: &str, name: &str) -> Result<Expected> {
        if self.tree.get().is_none() {
            let entries = self.repository.list_tree().revision(commit).recursive(true).send()?.try_collect::<Vec<_>>();
            let entries =
                self.wait(entries).or_else(|error| if is_not_found(&error) { Ok(Vec::new()) } else { Err(error) })?;
            let files = entries.into_iter().filter_map(|entry| {
                let RepoTreeEntry::File { path, oid, size, lfs, .. } = entry else { return None };
                Some((path, Expected { size, hash: if lfs.is_some() { Hash::Pointer(oid) } else { Hash::Blob(oid) } }))
            });
            self.tree.get_or_init(|| files.collect());
        }
        if let Some(expected) = self.tree.get().and_then(|tree| tree.get(name)) {
            return Ok(expected.clone());
        }
        // Some mirrors have no tree. The headers come second, since a large file's are lost in the hub's redirect.
        let headers = self.wait(self.repository.get_file_metadata().filepath(name).revision(commit).send())?;
        let hash = match headers.etag.len() {
            40 => Hash::Blob(headers.etag),
            64 => Hash::Sha256(headers.etag),
            _ => Hash::Unknown,
        };
        Ok(Expected { size: headers.file_size, hash })
    }

    /// Downloads a file that the commit lists as `target`.
    pub(super) fn download(&self, commit: &str, name: &str, target: &Path) -> Result<()> {
        // Another process may want the same file: one downloads it, and the other waits and finds it there.
        let lock = append_to(&target.with_added_extension("lock"))?;
        lock.lock().context("cannot lock the download")?;
        if target.is_file() {
            return Ok(());
        }
        let partial = target.with_added_extension("partial");
        let attempt = || {
            let expected = self.expected(commit, name)?;
            self.transfer(commit, name, expected.size, &partial)?;
            if !expected.matches(&partial)? {
                fs::remove_file(&partial)?;
                bail!("what arrived is not the file that the hub lists: check the proxy and HF_ENDPOINT");
            }
            Ok(fs::rename(&partial, target)?)
        };
        (1..TRIES).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
    }

    /// Adds to `partial` until it has `size` bytes or more.
    fn transfer(&self, commit: &str, name: &str, size: u64, partial: &Path) -> Result<()> {
        let mut file = append_to(partial)?;
        let start = file.metadata()?.len();
        if start >= size {
            return Ok(());
        }
        let request = self.repository.download_file_stream().filename(name).revision(commit);
        let (_, mut chunks) =
            self.wait(request.maybe_range((start > 0).then_some(start..size)).send()).inspect_err(|error| {
                if matches!(error.downcast_ref(), Some(HFError::Http { context }) if context.status == 416) {
                    // The server takes no ranges, so the next try starts over.
                    _ = fs::remove_file(partial);
                }
            })?;
        let (bar, mut length) = (progress_bar(name, start, size)?, start);
        while length < size {
            let chunk =
                self.wait(async { chunks.next().await.transpose() }).and_then(|it| it.context("the answer ended"));
            let cut_short = || format!("the download was cut short after {length} bytes (run again to go on with it)");
            let chunk = chunk.with_context(cut_short)?;
            file.write_all(&chunk).with_context(|| format!("cannot write {}", partial.display()))?;
            length += chunk.len() as u64;
            bar.set_position(length);
        }
        // An answer that goes on is something else than the rest of the file, even if no hash is known.
        if let Ok(Some(more)) = self.wait(async { chunks.next().await.transpose() }) {
            file.write_all(&more)?;
        }
        Ok(file.sync_all()?)
    }
}

impl Expected {
    fn matches(&self, path: &Path) -> Result<bool> {
        let blob = |size: u64| Sha1::new_with_prefix(format!("blob {size}\0"));
        Ok(path.metadata()?.len() == self.size
            && match &self.hash {
                Hash::Blob(name) => digest(blob(self.size), File::open(path)?)? == *name,
                Hash::Pointer(name) => {
                    let (sha256, size) = (digest(Sha256::new(), File::open(path)?)?, self.size);
                    let pointer =
                        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n");
                    digest(blob(pointer.len() as u64), pointer.as_bytes())? == *name
                }
                Hash::Sha256(sha256) => digest(Sha256::new(), File::open(path)?)? == *sha256,
                Hash::Unknown => true,
            })
    }
}

/// In hexadecimal.
fn digest(mut hasher: impl Digest, input: impl io::Read) -> io::Result<String> {
    let mut input = BufReader::with_capacity(1 << 20, input);
    while !input.fill_buf()?.is_empty() {
        hasher.update(input.buffer());
        input.consume(input.buffer().len());
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn is_not_found(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(HFError::Http { context }) => context.status == 404,
        other => matches!(other, Some(HFError::RepoNotFound { .. })),
    }
}

fn append_to(path: &Path) -> Result<File> {
    // Windows locks only a file that is open for more than appending.
    let file = File::options().create(true).read(true).append(true).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// It clears its line when it is dropped.
fn progress_bar(name: &str, start: u64, total: u64) -> Result<ProgressBar> {
    if total < QUIET_BYTES {
        return Ok(ProgressBar::hidden());
    }
    if !io::stderr().is_terminal() {
        // The download goes on if standard error is closed or full.
        let _ = writeln!(io::stderr(), "downloading {name} ({})", indicatif::HumanBytes(total));
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")?;
    Ok(ProgressBar::new(total).with_style(style).with_message(name.to_owned()).with_position(start))
}
