//! Builds the programs in `programs/` with the real MLIR, links them to the library, and runs them.
//!
//! Each program says what it prints, and how its complaints start, in comments of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};
use std::{env, fs};

use gral_hip::hiprtc::Program;
use gral_hip_standin::harness;
use gral_testing::{Need, Outcome, Test, tests};

static MLIR: Need = Need::new("mlir", || {
    let tools = PathBuf::from(env::var_os("MLIR_BIN").unwrap_or("/usr/lib/llvm-22/bin".into()));
    let missing = ["mlir-opt", "llc", "ld.lld"].into_iter().find(|tool| !tools.join(tool).exists());
    missing.map_or(Ok(()), |tool| Err(format!("{tool} of LLVM 22 is not installed").into()))
});

static CUDA: Need = Need::new("cuda", || Ok(gral_cuda::Device::count().map(drop)?));

static HOPPER: Need = Need::new("hopper", || match gral_cuda::Device::get(0)?.compute_capability()? {
    (9.., _) => Ok(()),
    _ => Err("the GPU's compute capability is under 9.0".into()),
});

const PROGRAMS: [&str; 2] = ["streams.mlir", "host_memory.mlir"];
const HOPPER_PROGRAMS: [&str; 3] = ["clusters.mlir", "tensor_map.mlir", "tensor_maps.c"];

fn main() -> ExitCode {
    gral_testing::run([
        harness::on_stand_in(tests![MLIR => rocdl_programs_run, every_export_is_called]),
        harness::on_stand_in(tests![the_driver_runs_on_two_devices, hip_says_that_it_has_no_tensor_maps]),
        tests![MLIR => with_no_gpu_each_call_says_why],
        vec![Test::of(nvvm_programs_run).needs(&MLIR).needs(&CUDA), Test::of(the_driver_runs_on_cuda).needs(&CUDA)],
        vec![Test::of(hopper_programs_run).needs(&MLIR).needs(&HOPPER)],
    ])
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

fn library() -> Outcome<PathBuf> {
    Ok(env::current_exe()?.with_file_name("libgral_mlir.so"))
}

fn run(command: &mut Command) -> Outcome<Output> {
    let output = command.output()?;
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(output)
}

/// Builds a program in `folder`, lowering it for `chip` if it is MLIR.
fn build(name: &str, chip: &str, folder: &Path) -> Outcome<Command> {
    let (mut input, program) = (source(name), folder.join("program"));
    if name.ends_with(".mlir") {
        input = folder.join("program.o");
        run(Command::new("bash").arg(source("lower.sh")).arg(chip).arg(source(name)).arg(&input))?;
    }
    run(Command::new("cc").args([input, source("print.c"), library()?]).args(["-pthread", "-o"]).arg(&program))?;
    let mut command = Command::new(program);
    command.env_remove("GRAL_DEVICE");
    Ok(command)
}

/// Runs the program built from `name`, holds it to its comments, and returns its standard error.
fn check(name: &str, command: &mut Command) -> Outcome<String> {
    let (text, output) = (fs::read_to_string(source(name))?, run(command)?);
    let promised = |start: &str| text.lines().filter_map(|line| line.strip_prefix(start)).collect::<Vec<_>>();
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    assert_eq!(stdout.lines().collect::<Vec<_>>(), promised("// prints: "), "{name}: {stderr}");
    let complaints: Vec<_> = stderr.lines().filter(|line| line.starts_with("mgpu")).collect();
    let expected = promised("// complains: ");
    let agree =
        complaints.len() == expected.len() && complaints.iter().zip(expected).all(|(got, it)| got.starts_with(it));
    assert!(agree && !stderr.contains(harness::REJECTION), "{name}: {stderr}");
    Ok(stderr)
}

fn rocdl_programs_run() -> Outcome {
    let (folder, log) = (env::current_dir()?, "calls.log");
    for name in PROGRAMS {
        let mut command = build(name, "gfx90a", &folder)?;
        check(name, command.env("GRAL_STANDIN_TWINS", source("twins.hip")).env("GRAL_STANDIN_LOG", log))?;
    }
    let log = fs::read_to_string(log)?;
    for call in [
        "hipModuleLaunchKernel\n  saxpy grid [4, 2, 1] block [128, 1, 1] shared 0",
        "hipModuleLaunchKernel\n  reverse_sum grid [1, 1, 1] block [256, 1, 1] shared 1024",
        "hipMemcpyAsync\n  4096 bytes from None to Some(Device)",
        "hipMemsetD32Async\n  1024 times [0, 0, 64, 64]",
        "hipMemsetD16Async\n  3 times [249, 255]",
        "hipMallocManaged\n  1024 bytes",
        "hipHostRegister\n  1024 bytes",
    ] {
        assert!(log.contains(call), "{call} is not in {log}");
    }
    let count = |call: &str| log.lines().filter(|line| *line == call).count();
    assert_eq!(count("hipMalloc") + count("hipMallocManaged"), count("hipFree"));
    assert_eq!(count("hipEventCreateWithFlags"), count("hipEventDestroy"));
    assert_eq!(count("hipHostRegister"), count("hipHostUnregister"));
    Ok(())
}

fn the_driver_runs_on_two_devices() -> Outcome {
    let twins = fs::read_to_string(source("twins.hip"))?;
    fs::write("image", Program::compile("twins.hip", &twins, &[], &["--offload-arch=gfx90a"])?.image()?)?;
    let mut command = build("driver.c", "", &env::current_dir()?)?;
    command.args(["image", "2"]).env("GRAL_DEVICE", "rocm:1").env("GRAL_STANDIN_ARCH", "gfx90a");
    let errors = check("driver.c", command.env("GRAL_STANDIN_LOG", "calls.log"))?;
    assert!(errors.contains("mgpuModuleGetFunction: hipModuleGetFunction failed with hipErrorNotFound"), "{errors}");
    let log = fs::read_to_string("calls.log")?;
    let allocations_on = |device| log.matches(&format!("hipMalloc\n  256 bytes on device {device}")).count();
    assert_eq!((allocations_on(0), allocations_on(1)), (80, 81), "half of the threads each, and main on the second");
    Ok(())
}

fn hip_says_that_it_has_no_tensor_maps() -> Outcome {
    let output = run(build("tensor_maps.c", "", &env::current_dir()?)?.env("GRAL_DEVICE", "rocm"))?;
    let errors = String::from_utf8(output.stderr)?;
    for name in ["mgpuTensorMapEncodeTiled", "mgpuTensorMapEncodeTiledMemref"] {
        assert!(errors.contains(&format!("{name}: HIP has no tensor maps")), "{errors}");
    }
    Ok(())
}

fn every_export_is_called() -> Outcome {
    let symbols = |file: &Path| -> Outcome<Vec<String>> {
        let listing = String::from_utf8(run(Command::new("nm").arg("--dynamic").arg(file))?.stdout)?;
        Ok(listing.split_whitespace().filter(|word| word.starts_with("mgpu")).map(String::from).collect())
    };
    let mut uncalled = symbols(&library()?)?;
    assert_eq!(uncalled.len(), 29);
    for name in PROGRAMS.into_iter().chain(HOPPER_PROGRAMS).chain(["driver.c"]) {
        let called = symbols(build(name, "sm_90", &env::current_dir()?)?.get_program().as_ref())?;
        uncalled.retain(|symbol| !called.contains(symbol));
    }
    assert_eq!(uncalled, [""; 0]);
    Ok(())
}

fn with_no_gpu_each_call_says_why() -> Outcome {
    let folder = tempfile::tempdir()?;
    for (chip, device, wanted) in [
        ("sm_75", "", "mgpuModuleLoadJIT: the CUDA driver is hidden"),
        ("gfx90a", "", "mgpuModuleLoad: the HIP runtime is hidden"),
        ("gfx90a", "cpu", "mgpuModuleLoad: GRAL_DEVICE=cpu cannot run"),
    ] {
        let mut command = build("streams.mlir", chip, folder.path())?;
        let output =
            run(command.env("GRAL_LIBCUDA", "none").env("GRAL_LIBAMDHIP64", "none").env("GRAL_DEVICE", device))?;
        let errors = String::from_utf8(output.stderr)?;
        assert!(errors.starts_with(wanted) && errors.contains("\nmgpuLaunchKernel: "), "{errors}");
    }
    Ok(())
}

fn nvvm_programs_run() -> Outcome {
    let folder = tempfile::tempdir()?;
    PROGRAMS.into_iter().try_for_each(|name| check(name, &mut build(name, "sm_75", folder.path())?).map(drop))
}

fn hopper_programs_run() -> Outcome {
    let folder = tempfile::tempdir()?;
    HOPPER_PROGRAMS.into_iter().try_for_each(|name| check(name, &mut build(name, "sm_90", folder.path())?).map(drop))
}

fn the_driver_runs_on_cuda() -> Outcome {
    let folder = tempfile::tempdir()?;
    let errors = check("driver.c", build("driver.c", "", folder.path())?.arg(source("add.ptx")).arg("1"))?;
    assert!(errors.contains("CUDA_ERROR_NOT_FOUND"), "{errors}");
    Ok(())
}
