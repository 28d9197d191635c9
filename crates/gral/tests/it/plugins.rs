//! Backends in shared libraries. A plugin stays loaded, so most of these tests have a process of their own.

use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use gral::ErrorKind::{Backend as Failed, InvalidArgument, Unavailable, Unsupported};
use gral::backend::{self, Backend, Runtime};
use gral::plugin::{load_backend, load_installed_backends};
use gral::{Binary, Device, InPlace, Location, MemoryKind, QuantFormat, Unary};
use gral_hip_standin::harness;
use gral_testing::{Child, Need, Outcome, Test};

use crate::support::{BACKENDS, EXAMPLES, Target, example_library, refused};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

static C_COMPILER: Need = Need::new("cc", || Ok(Command::new("cc").arg("--version").output().map(drop)?));

pub fn tests() -> Vec<Test> {
    let installed = |child: &mut Child| {
        let folder = child.folder().to_owned();
        child.command().env("HOME", &folder).env("LOCALAPPDATA", &folder).env_remove("XDG_DATA_HOME");
        child.command().env_remove("GRAL_BACKEND_PATH");
        Ok(())
    };
    let mut tests = vec![
        Test::of(the_header_is_fresh),
        Test::of(released_contracts_gain_nothing),
        Test::of(a_panic_stays_in_the_plugin),
        Test::of(the_c_example_has_only_its_ops).needs(&C_COMPILER).isolated(|_| Ok(())),
        Test::of(a_plugin_of_version_1_sees_nothing_new).needs(&C_COMPILER).isolated(|_| Ok(())),
        Test::of(a_plugin_locates_its_addresses).needs(&C_COMPILER).isolated(|_| Ok(())),
        Test::of(bad_files_are_named).needs(&C_COMPILER).isolated(|_| Ok(())),
        Test::of(installed_plugins_load_only_when_asked).needs(&C_COMPILER).isolated(installed),
    ];
    let stand_in = cfg!(feature = "rocm").then_some(("hip-standin", Some(&harness::STAND_IN)));
    for (backend, need) in BACKENDS.into_iter().chain(stand_in) {
        let name = format!("plugins::the_rust_example_passes_the_runtimes_cases@{backend}");
        let test = Test::new(name, the_rust_example_passes_the_runtimes_cases).needs(&EXAMPLES);
        tests.push(need.into_iter().fold(test, Test::needs).isolated(move |child| {
            if backend == "hip-standin" {
                return harness::use_stand_in(child.env("EXAMPLE_BACKEND", "rocm").command());
            }
            child.env("EXAMPLE_BACKEND", backend);
            Ok(())
        }));
    }
    tests
}

fn the_header_is_fresh() -> Outcome {
    let path = Path::new(CRATE).join("include/gral_ops.h");
    if std::env::var_os("GRAL_BLESS").is_some() {
        std::fs::write(&path, gral::plugin::ops_header())?;
    }
    let is_fresh = std::fs::read_to_string(path)?.lines().eq(gral::plugin::ops_header().lines());
    assert!(is_fresh, "gral_ops.h is stale: run `GRAL_BLESS=1 cargo test -p gral header`");
    Ok(())
}

/// `tests/contract/N` has the header of each released version, and never changes.
fn released_contracts_gain_nothing() -> Outcome {
    let declarations =
        |header: &str| header.lines().skip_while(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    // Only the newest version may be still unreleased.
    for version in 1..backend::CONTRACT_VERSION.max(2) {
        let released = std::fs::read_to_string(format!("{CRATE}/tests/contract/{version}/gral_ops.h"))?;
        let (released, now) = (declarations(&released), declarations(&gral::plugin::ops_header_of(version)));
        let change = now.lines().zip(released.lines()).find(|(now, released)| now != released);
        assert!(now == released, "version {version} has changed, at {change:?}: mark what is new with `#[since = N]`");
    }
    assert!(gral::plugin::ops_header() == gral::plugin::ops_header_of(100), "a mark is past CONTRACT_VERSION");
    Ok(())
}

/// Builds the C example as `stem`, with `edits` to its text.
fn build(stem: impl AsRef<Path>, edits: &[(&str, &str)]) -> Outcome<PathBuf> {
    let (source, library) = (stem.as_ref().with_extension("c"), stem.as_ref().with_extension(DLL_EXTENSION));
    let mut text = std::fs::read_to_string(Path::new(CRATE).join("examples/plugin/tiny.c"))?;
    for (old, new) in edits {
        assert!(text.contains(old), "{old}");
        text = text.replace(old, new);
    }
    std::fs::create_dir_all(std::path::absolute(&source)?.parent().ok_or("no folder")?)?;
    std::fs::write(&source, text)?;
    let mut compiler = Command::new("cc");
    compiler.args(["-std=c11", "-Wall", "-Werror", "-Wno-unused-function", "-shared", "-fPIC", "-I"]);
    let output = compiler.arg(Path::new(CRATE).join("include")).arg(source).arg("-o").arg(&library).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(library)
}

fn the_rust_example_passes_the_runtimes_cases() -> Outcome {
    assert_eq!(unsafe { load_backend(example_library("plugin")?, false) }?, ["example"]);
    assert!(Device::all().devices.iter().any(|device| device.id() == "example:0"));
    let lender = Device::open(&std::env::var("EXAMPLE_BACKEND")?)?;
    assert_eq!(Device::open("example")?.properties().name, lender.properties().name);
    for case in crate::cases().into_iter().filter(|case| !case.built_in_only) {
        eprintln!("{}", case.name);
        (case.body)(Target::Backend("example"))?;
    }
    Ok(())
}

fn the_c_example_has_only_its_ops() -> Outcome {
    assert_eq!(unsafe { load_backend(build("tiny", &[])?, false) }?, ["tiny"]);
    let device = Device::open("tiny")?;
    assert_eq!((&*device.properties().name, device.properties().managed_memory), ("Tiny example device", true));
    let (stream, other) = (device.stream()?, device.stream()?);
    let (mut x, row) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.upload(&[10.0f32, 20.0])?);
    stream.binary(Binary::Add, InPlace, &row, x.view_mut([2, 2])?.t())?;
    other.replay(&other.capture(|stream| stream.binary(Binary::Mul, 0.5, InPlace, &mut x))?)?;
    refused(stream.binary(Binary::Pow, InPlace, 2.0, &mut x), Unsupported, "binary");
    refused(stream.unary(Unary::Exp, InPlace, &mut x), Unsupported, "unary");
    refused(stream.alloc::<u8>(1 << 40), gral::ErrorKind::OutOfMemory, "");
    assert_eq!(stream.download(&x)?, [5.5, 6.0, 11.5, 12.0]);
    Ok(())
}

fn a_plugin_of_version_1_sees_nothing_new() -> Outcome {
    // Whatever op reaches it ends the process.
    let released = format!("#include \"{CRATE}/tests/contract/1/gral_ops.h\"\n#include \"gral_plugin.h\"");
    let edits = [("#include \"gral_plugin.h\"", &*released), ("    if (op->kind", "    abort();\n    if (op->kind")];
    unsafe { load_backend(build("tiny", &edits)?, false) }?;
    let stream = Device::open("tiny")?.stream()?;
    use QuantFormat::{IQ4NL, IQ4XS, MXFP4, Q2K, Q3K, Q4_1, Q5_1};
    for format in [Q4_1, Q5_1, Q2K, Q3K, IQ4NL, IQ4XS, MXFP4] {
        let block = vec![0; format.block_bytes()];
        refused(stream.upload_matrix(format, [1, format.block_values()], &block), Unsupported, "version 2");
    }
    crate::expressions::is_refused_as_new(&stream)?;
    crate::attention::refuses_version_2(&stream)
}

fn a_plugin_locates_its_addresses() -> Outcome {
    let locate =
        "static gral_status locate(void *b, uint64_t at, uint64_t *index, gral_memory_kind *kind, gral_error *e) {
        if (at == 4096) *index = 0, *kind = GRAL_MEMORY_KIND_MANAGED;
        return GRAL_OK;
    }
    static const gral_plugin plugin = {.locate = locate,";
    unsafe { load_backend(build("tiny", &[("static const gral_plugin plugin = {", locate)])?, false) }?;
    assert_eq!(Location::of(4096 as *const u8)?, Location::Device(Device::open("tiny")?, MemoryKind::Managed));
    assert_eq!(Location::of(8192 as *const u8)?, Location::Host);
    Ok(())
}

fn bad_files_are_named() -> Outcome {
    let faults = [
        ("abi", (".abi = GRAL_PLUGIN_ABI", ".abi = 7"), Unsupported, "version 7"),
        ("contract", (".contract = 1", ".contract = 99"), Unsupported, "version 99"),
        ("short", (".size = sizeof(gral_plugin)", ".size = 24"), InvalidArgument, "24 bytes"),
        ("gap", (".copy = copy,", ""), InvalidArgument, "`copy`"),
        ("taken", ("\"tiny\"", "\"cpu\""), InvalidArgument, "already"),
        ("name", ("\"tiny\"", "\"a:b\""), InvalidArgument, "a:b"),
        ("entry", ("gral_plugin_entry(", "other_entry("), InvalidArgument, "gral_plugin_entry"),
        ("refusal", ("return &plugin;", "strcpy(error->message, plugin.name); return 0;"), Failed, ": tiny"),
    ];
    for (stem, edit, kind, words) in faults {
        let file = build(format!("bad/{stem}"), &[edit])?;
        refused(unsafe { load_backend(&file, false) }, kind, words);
        refused(unsafe { load_backend(&file, false) }, kind, &file.display().to_string());
    }
    let text = Path::new("bad/text").with_extension(DLL_EXTENSION);
    std::fs::write(&text, "no library")?;
    refused(unsafe { load_backend(&text, false) }, Unavailable, "text");
    refused(unsafe { load_backend("absent", true) }, Unavailable, "absent");

    build("bad/below/good", &[])?;
    refused(unsafe { load_backend("bad", false) }, Unsupported, "text");
    assert!(backend::find("tiny").is_none());
    refused(unsafe { load_backend("bad", true) }, Unsupported, "abi");
    assert!(backend::find("tiny").is_some());
    Ok(())
}

fn installed_plugins_load_only_when_asked() -> Outcome {
    let load_from = |list: &std::ffi::OsStr| unsafe {
        std::env::set_var("GRAL_BACKEND_PATH", list);
        load_installed_backends()
    };
    build("here", &[("\"tiny\"", "\"here\"")])?;
    assert!(unsafe { load_installed_backends() }?.is_empty());
    build(gral::plugin::install_folder().ok_or("no folder")?.join("tiny"), &[])?;
    assert!(Device::open("tiny").is_err());
    assert_eq!(unsafe { load_installed_backends() }?, ["tiny"]);

    let listed = std::path::absolute(build("elsewhere/listed", &[("\"tiny\"", "\"listed\"")])?)?;
    refused(load_from(".".as_ref()), InvalidArgument, "absolute");
    assert_eq!(load_from(&std::env::join_paths([Path::new(""), listed.parent().unwrap(), &listed])?)?, ["listed"]);
    assert!(backend::find("here").is_none());
    Ok(())
}

struct Panicking;

unsafe impl Backend for Panicking {
    fn name(&self) -> &str {
        std::panic::resume_unwind(Box::new("no name today"))
    }

    fn contract_version(&self) -> u32 {
        1
    }

    fn device_count(&self) -> gral::Result<usize> {
        Ok(0)
    }

    fn open(&self, _: usize) -> gral::Result<Arc<dyn Runtime>> {
        unreachable!()
    }
}

gral::export_backend!(Panicking);

fn a_panic_stays_in_the_plugin() {
    let mut error = [0u64; 2 + 512 / 8];
    assert!(unsafe { gral_plugin_entry(error.as_mut_ptr().cast()) }.is_null());
    assert!(bytemuck::cast_slice::<_, u8>(&error[2..]).starts_with(b"the plugin panicked: no name today\0"));
}
