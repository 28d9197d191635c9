//! The model hub, and the two caches in front of it: Hugging Face's, which is only read, and gral's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::download::Client;

/// The branch that is asked for when the hub does not say which commit it is at.
const BRANCH: &str = "main";

/// Where models come from, and where they are kept.
#[derive(Clone)]
pub struct Hub {
    /// The hub's address.
    pub endpoint: String,
    /// Sent to the endpoint, and to no host that it redirects to.
    pub token: Option<String>,
    /// Whether to use the caches alone.
    pub offline: bool,
    /// Where downloads go.
    pub cache: PathBuf,
    /// The cache of Hugging Face's own clients.
    pub shared_cache: Option<PathBuf>,
}

impl Hub {
    /// Reads the variables that `docs/models.md` lists.
    pub fn from_env() -> Result<Self> {
        let text =
            |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = path("GRAL_CACHE_DIR").or_else(|| Some(caches.as_ref()?.join("gral")));
        let hf_home = path("HF_HOME").or_else(|| Some(caches.as_ref()?.join("huggingface")));
        let token_file = path("HF_TOKEN_PATH").or_else(|| Some(hf_home.as_ref()?.join("token")));
        let saved_token = || Some(fs::read_to_string(token_file?).ok()?.trim().to_owned());
        Ok(Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: text("HF_TOKEN").or_else(saved_token).filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())),
            cache: cache.context("there is no home folder to download into: set GRAL_CACHE_DIR")?.join("models"),
            shared_cache: path("HF_HUB_CACHE").or_else(|| Some(hf_home?.join("hub"))),
        })
    }
}

/// One commit of one model, so that files fetched on different days belong together.
pub(super) struct Repository {
    pub(super) id: String,
    revision: String,
    /// `None` when offline.
    client: Option<Client>,
    /// Both caches have the layout of Hugging Face's.
    own: PathBuf,
    shared: Option<PathBuf>,
}

impl Repository {
    pub(super) fn open(hub: &Hub, id: &str) -> Result<Self> {
        let folder = format!("models--{}", id.replace('/', "--"));
        let own = hub.cache.join(&folder);
        let shared = hub.shared_cache.as_ref().map(|cache| cache.join(&folder));
        let client = (!hub.offline).then(|| Client::new(&hub.endpoint, hub.token.clone()));
        let known = recorded_revision(&own).or_else(|| recorded_revision(shared.as_ref()?));
        let revision = match (known, &client) {
            (Some(revision), _) => revision,
            (None, None) => bail!("{id} is not a folder and has not been downloaded, and HF_HUB_OFFLINE is set"),
            (None, Some(client)) => client
                .commit_of(&format!("{id}/resolve/{BRANCH}/config.json"))
                .with_context(|| format!("{id} is not a folder, and cannot be downloaded"))?
                .filter(|commit| is_revision(commit))
                .unwrap_or_else(|| BRANCH.into()),
        };
        Ok(Self { id: id.into(), revision, client, own, shared })
    }

    pub(super) fn find_any(&self, names: &[&str]) -> Result<Option<PathBuf>> {
        if let Some(path) = names.iter().find_map(|name| self.cached("snapshots", name)) {
            return Ok(Some(path));
        }
        let Some(client) = &self.client else { return Ok(None) };
        for name in names.iter().filter(|name| self.cached(".no_exist", name).is_none()) {
            let path = self.download(client, name).with_context(|| format!("cannot download {name} of {}", self.id))?;
            if path.is_some() {
                return Ok(path);
            }
        }
        Ok(None)
    }

    fn cached(&self, section: &str, name: &str) -> Option<PathBuf> {
        let roots = std::iter::once(&self.own).chain(&self.shared);
        roots.map(|root| root.join(section).join(&self.revision).join(name)).find(|path| path.is_file())
    }

    fn download(&self, client: &Client, name: &str) -> Result<Option<PathBuf>> {
        ensure!(name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)), "the name has odd characters");
        if recorded_revision(&self.own).is_none() {
            write_new(&self.own.join("refs").join(BRANCH), &self.revision)?;
        }
        let path = self.own.join("snapshots").join(&self.revision).join(name);
        create_parent(&path)?;
        // Only a commit's files are sure to be the same as when an earlier download stopped.
        let may_resume = self.revision != BRANCH;
        if client.download(&format!("{}/resolve/{}/{name}", self.id, self.revision), &path, may_resume)? {
            return Ok(Some(path));
        }
        write_new(&self.own.join(".no_exist").join(&self.revision).join(name), "")?;
        Ok(None)
    }
}

fn is_revision(text: &str) -> bool {
    text == BRANCH || (text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn recorded_revision(root: &Path) -> Option<String> {
    let text = fs::read_to_string(root.join("refs").join(BRANCH)).ok()?;
    is_revision(text.trim()).then(|| text.trim().into())
}

fn create_parent(path: &Path) -> Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot create {} (GRAL_CACHE_DIR chooses another place)", folder.display()))
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    create_parent(path)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
