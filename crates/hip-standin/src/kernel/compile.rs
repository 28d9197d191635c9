//! Compiles HIP source into a shared library for the host, and keeps it by the hash of all that went in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::rewrite::rewrite;

const DEVICE_HEADER: &str = concat!(include_str!("device.h"), include_str!("amdgcn.h"));
const MAGIC: &str = "HIP stand-in\n";

/// Headers that a source may include, all of whose contents `device.h` stands for.
const HIP_HEADERS: [&str; 2] = ["hip/hip_runtime.h", "hip/hip_fp16.h"];

/// A code object: it names the architecture and the library.
pub(crate) fn object(arch: &str, library: &Path) -> Vec<u8> {
    format!("{MAGIC}{arch}\n{}\0", library.display()).into_bytes()
}

pub(super) fn parse_object(object: &[u8]) -> Option<(&str, &Path)> {
    let (arch, library) = str::from_utf8(object).ok()?.strip_prefix(MAGIC)?.split_once('\n')?;
    Some((arch, Path::new(library)))
}

/// A number that changes with anything here that changes the code. hiprtc gives it as its version.
pub(crate) fn fingerprint() -> u64 {
    hash((DEVICE_HEADER, include_str!("rewrite.rs"), flags(), std::env::var("GRAL_STANDIN_REPLACE").ok()))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn flags() -> Vec<String> {
    // Little optimization, since the tests compile far more kernels than they spend time in.
    let mut flags = String::from("-std=c++17 -Og -w -fPIC -fno-exceptions -fno-strict-aliasing -fno-math-errno -pipe");
    // Or the loader would merge two modules' templates of one name, whose types may differ.
    flags += " -fvisibility=hidden";
    if is_x86_feature_detected!("f16c") && is_x86_feature_detected!("fma") {
        flags += " -mf16c -mfma";
    }
    flags = format!("{flags} {}", std::env::var("GRAL_STANDIN_CXXFLAGS").unwrap_or_default());
    flags.split_whitespace().map(String::from).collect()
}

/// The macros that AMD's compiler defines for `arch`, such as `__gfx90a__` and `__GFX9__`.
fn arch_macros(arch: &str) -> [String; 2] {
    let family = arch.get(3..arch.len().saturating_sub(2)).unwrap_or_default();
    [format!("-D__{arch}__"), format!("-D__GFX{family}__")]
}

/// Returns the library's path, or the compiler's log. `headers` are names and contents.
pub(crate) fn for_host(
    source: &str,
    headers: &[(String, String)],
    arch: &str,
    options: &[String],
) -> Result<PathBuf, String> {
    let replacement = std::env::var("GRAL_STANDIN_REPLACE").unwrap_or_default();
    let source = replacement.split_once("=>").map_or_else(|| source.to_owned(), |(old, new)| source.replace(old, new));
    let mut macros = arch_macros(arch).to_vec();
    macros.extend(options.iter().filter(|it| ["-D", "-U", "-I"].iter().any(|flag| it.starts_with(flag))).cloned());

    let cache = crate::harness::cache().join("hip-standin");
    let build = || {
        std::fs::create_dir_all(&cache)?;
        let folder = tempfile::tempdir_in(&cache)?;
        let text = rewrite(&preprocess(folder.path(), &source, headers, &macros)?);
        // Keyed after preprocessing, so that a source that is the same for two devices is compiled once.
        let library = cache.join(format!("{:016x}.so", hash((&text, flags()))));
        if !library.exists() {
            std::fs::write(folder.path().join("host.cpp"), text)?;
            compiler(folder.path(), ["-shared", "-Wl,--no-undefined,--as-needed", "host.cpp", "-o", "host.so"])?;
            std::fs::rename(folder.path().join("host.so"), &library)?;
        }
        Ok(library)
    };
    build().map_err(|error: std::io::Error| error.to_string())
}

fn preprocess(folder: &Path, source: &str, headers: &[(String, String)], macros: &[String]) -> std::io::Result<String> {
    let fixed = [("device.h", DEVICE_HEADER), ("source.hip", source)].into_iter().chain(HIP_HEADERS.map(|it| (it, "")));
    for (name, contents) in fixed.chain(headers.iter().map(|(name, contents)| (name.as_str(), contents.as_str()))) {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, contents)?;
    }
    let fixed = ["-E", "-P", "-I.", "-include", "device.h", "-xc++", "source.hip"];
    compiler(folder, macros.iter().map(String::as_str).chain(fixed))
}

fn compiler<'a>(folder: &Path, arguments: impl IntoIterator<Item = &'a str>) -> std::io::Result<String> {
    let output = Command::new("c++").args(flags()).args(arguments).current_dir(folder).output()?;
    if !output.status.success() {
        return Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    String::from_utf8(output.stdout).map_err(std::io::Error::other)
}
