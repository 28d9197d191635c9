//! Takes the place of `download.rs` in a build without the feature `hub`, which has only the caches.

use std::path::Path;

use anyhow::{Result, bail};

use super::Hub;

pub(super) enum Client {}

impl Client {
    pub(super) fn new(_: &Hub, _: &str) -> Result<Self> {
        bail!("this build lacks the feature `hub`")
    }

    pub(super) fn list(&self, _: &str) -> Result<(String, Vec<String>)> {
        match *self {}
    }

    pub(super) fn download(&self, _: &str, _: &str, _: &Path) -> Result<()> {
        match *self {}
    }
}
