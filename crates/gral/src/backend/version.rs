//! The contract version that each op, option, type and format came in.
//!
//! Whatever has no `#[since = N]` where it is declared is of version 1. A test compares what each released version then
//! holds with the C header that was released, so a forgotten mark fails it.

use super::codes::Code;
use super::{Input, Memory, Tensor};
use crate::error::unsupported;
use crate::{Activation, Result, Scalar};

/// A value that a backend may be given.
pub(crate) trait Versioned {
    /// The oldest contract that can express it.
    fn version(&self) -> u32;

    /// Refuses it, as `what`, if a backend of `contract` would not understand it.
    fn check_version(&self, what: &str, contract: u32) -> Result<()> {
        match self.version() {
            needed if needed <= contract => Ok(()),
            needed => Err(unsupported!("this {what} needs contract version {needed}, and the backend has {contract}")),
        }
    }
}

/// The version in an optional mark.
macro_rules! since {
    () => {
        1
    };
    ($version:literal) => {
        $version
    };
}

/// Implements [`Versioned`] for a struct, given all of its fields. A later field counts only if it is not its default.
macro_rules! versioned_fields {
    ($name:ident $(= $born:literal)? { $($field:ident $(= $since:literal)?),* }) => {
        impl $crate::backend::version::Versioned for $name {
            fn version(&self) -> u32 {
                use $crate::backend::version::{since, versioned_fields};
                let Self { $($field),* } = self;
                [$(versioned_fields!(@field $field $($since)?)),*].into_iter().fold(since!($($born)?), u32::max)
            }
        }
    };
    (@field $field:ident) => { $crate::backend::version::Versioned::version($field) };
    (@field $field:ident $since:literal) => { $crate::backend::version::of_option($field, $since) };
}

pub(crate) use {since, versioned_fields};

/// The version that a field of version `since` needs, with this value.
pub(crate) fn of_option<T: Versioned + Default + PartialEq>(value: &T, since: u32) -> u32 {
    if *value == T::default() { 1 } else { value.version().max(since) }
}

macro_rules! timeless {
    ($($type:ty),*) => {$(
        impl Versioned for $type {
            fn version(&self) -> u32 {
                1
            }
        }
    )*};
}

timeless!(bool, u64, i64, usize, f32, [usize; 2], Memory);

impl<T: Code> Versioned for T {
    fn version(&self) -> u32 {
        T::MEMBERS[self.place()].since
    }
}

impl Versioned for Tensor {
    fn version(&self) -> u32 {
        self.dtype.version()
    }
}

impl Versioned for Option<Tensor> {
    fn version(&self) -> u32 {
        self.as_ref().map_or(1, Tensor::version)
    }
}

impl Versioned for Scalar {
    fn version(&self) -> u32 {
        match self {
            Self::Float(_) | Self::Int(_) => 1,
        }
    }
}

impl Versioned for Input {
    fn version(&self) -> u32 {
        match self {
            Self::Tensor(tensor) => tensor.version(),
            Self::Scalar(scalar) => scalar.version(),
        }
    }
}

impl Versioned for Activation {
    fn version(&self) -> u32 {
        self.split().0.version()
    }
}
