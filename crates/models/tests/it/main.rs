//! Tests of the models, their file readers and the program. `CONTRIBUTING.md` says what they need.

#![forbid(unsafe_code)]

mod bert;
mod devices;
mod folders;
mod formats;
mod gguf_writer;
mod hub;
mod llama;
mod long_batches;
mod mutations;
mod pictures;
mod program;
mod quantized;
mod recipes;
mod resnet;
mod settings;
mod support;
mod text;
mod training;

fn main() -> std::process::ExitCode {
    gral_testing::run([
        bert::all(),
        formats::all(),
        hub::all(),
        llama::all(),
        long_batches::all(),
        mutations::all(),
        pictures::all(),
        program::all(),
        recipes::all(),
        resnet::all(),
        settings::all(),
        text::all(),
        training::all(),
    ])
}
