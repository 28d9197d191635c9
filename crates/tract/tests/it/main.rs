//! Tests of the runtime, against tract's own CPU and against ONNX's test data.

#![forbid(unsafe_code)]

mod attention;
mod builder;
mod devices;
#[path = "../../examples/onnx_test/folder.rs"]
mod folder;
mod fusion;
mod onnx;
mod random;
mod runtime;

fn main() -> std::process::ExitCode {
    gral_testing::run([attention::all(), fusion::all(), onnx::all(), random::all(), runtime::all()])
}
