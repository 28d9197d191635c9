//! Language models, ResNet and BERT on gral's public API, written as an outside framework would write them.
//!
//! This crate exists for the `gral-models` program, which `docs/models.md` describes. It promises no Rust API:
//! any item may change in any release.
//!
//! ```no_run
//! use gral_models::resnet::{Options, Parameters, ResNet};
//!
//! let stream = gral::Device::best()?.stream()?;
//! let mut network = ResNet::new(&stream, &Parameters::random_resnet18(), Options::default())?;
//! network.set_random_input()?;
//! network.launch()?;
//! println!("{:?}", network.logits()?);
//! # Ok::<(), gral::Error>(())
//! ```

// `forbid` cannot be lifted for one module, so each of the others repeats it.
#![deny(unsafe_code)]
// They panic when their stream is closed or full.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod bert;
#[cfg(feature = "program")]
#[allow(unsafe_code)]
pub mod budget;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod decoder;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod engine;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod files;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
mod limits;
#[cfg(feature = "program")]
#[allow(unsafe_code)]
mod mapping;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod picture;
#[forbid(unsafe_code)]
pub mod resnet;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod text;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod train;
#[cfg(feature = "program")]
#[forbid(unsafe_code)]
pub mod weights;
