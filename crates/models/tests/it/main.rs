//! Tests of the models, their file readers and the program. `CONTRIBUTING.md` says what they need.

#![forbid(unsafe_code)]

mod answers;
mod architectures;
mod bert;
mod devices;
mod fine_tuning;
mod folders;
mod formats;
mod gguf_writer;
#[cfg(feature = "hub")]
mod hub;
mod llama;
mod long_batches;
mod mutations;
mod pictures;
mod program;
mod quantized;
mod recipes;
mod resnet;
mod serving;
mod settings;
mod support;
mod text;
mod training;
mod vocabularies;

fn main() -> std::process::ExitCode {
    gral_testing::run([
        architectures::all(),
        bert::all(),
        fine_tuning::all(),
        formats::all(),
        #[cfg(feature = "hub")]
        hub::all(),
        llama::all(),
        long_batches::all(),
        mutations::all(),
        pictures::all(),
        program::all(),
        quantized::all(),
        recipes::all(),
        resnet::all(),
        serving::all(),
        settings::all(),
        text::all(),
        training::all(),
        vocabularies::all(),
    ])
}
