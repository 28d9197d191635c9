//! The ops, as a backend gets them.
//!
//! `docs/operations.md` says what each computes. These hold for all:
//!
//! - No tensor is empty, except one that is looked into by indices or positions.
//! - No output overlaps itself or another tensor, except that an input marked "may be `y`" may be exactly `y`, and as
//!   [`AppendAttentionOp::v_in_k`] says.
//! - A [storage type](crate::DType::is_storage) is in no op but a copy, a fill, a gather, a product, `quantize_fp8`, or as
//!   a cache.
//! - All tensors of an [elementwise](Op::is_elementwise) op have one shape, of rank 1 or more, with axes merged where
//!   possible and ordered by `y`'s strides, so contiguous work has rank 1. Any input of `y`'s type may be `y`.

/// Turns the entries of [`table`] into code.
macro_rules! ops {
    ($(
        $(#[doc = $doc:literal])*
        $(#[since = $born:literal])?
        $variant:ident($name:ident) $text:literal {$(
            $(#[doc = $field_doc:literal])*
            $(#[since = $since:literal])?
            $field:ident: $type:ty $(=> $access:ident $form:ident)?,
        )*} $(+ traits { $($traits:tt)* })?
    )*) => {
        /// One piece of work for a backend.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "queuing an op must not allocate")]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $variant($name),)*
        }

        enum Place { $($variant),* }

        impl Op {
            /// Each op's [`Traits::FAULT`], by its place.
            pub(super) const FAULTS: &[Option<&str>] = &[$($name::FAULT),*];

            /// Each op's [`Traits::NAMES_SEQUENCE`], by its place.
            pub(super) const NAME_SEQUENCES: &[bool] = &[$($name::NAMES_SEQUENCE),*];

            /// The op's name in snake case.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $text,)* }
            }

            /// Calls `visit` on each tensor that the op has, in the order of its fields.
            #[inline]
            pub fn for_each_tensor<'a>(&'a mut self, mut visit: impl FnMut(&'a mut Tensor, Access, Form)) {
                match self {
                    $(Self::$variant(op) => {$($(
                        Tensors::each(&mut op.$field, Access::$access, |it, access| visit(it, access, Form::$form));
                    )?)*})*
                }
            }

            #[inline]
            pub(super) fn class(&self) -> Class {
                match self { $(Self::$variant(_) => $name::CLASS,)* }
            }

            /// If it [may fault](Self::may_fault), its place among the ops that ever may.
            #[inline]
            pub(crate) fn fault_kind(&self) -> Option<usize> {
                match self {
                    $(Self::$variant(op) => ($name::FAULT.is_some() && op.has_indices())
                        .then_some(const { Self::faults_before(Place::$variant as usize) }),)*
                }
            }

            /// See [`Traits::function`].
            pub(crate) fn function(&self) -> Option<&dyn Debug> {
                match self { $(Self::$variant(op) => op.function(),)* }
            }

            /// See [`Traits::bytes`].
            pub(super) fn bytes_given(&self, all: f64) -> f64 {
                match self { $(Self::$variant(op) => op.bytes(all),)* }
            }

            /// See [`Traits::product`].
            pub(crate) fn product(&self) -> Option<Product> {
                match self { $(Self::$variant(op) => op.product(),)* }
            }
        }

        impl Versioned for Op {
            fn version(&self) -> u32 {
                match self { $(Self::$variant(op) => op.version(),)* }
            }
        }

        $(
            $(#[doc = $doc])*
            #[derive(Clone, Copy, Debug)]
            #[non_exhaustive]
            pub struct $name {$(
                $(#[doc = $field_doc])*
                $(#[doc = concat!("\n\n[`Access::", stringify!($access), "`], [`Form::", stringify!($form), "`].")])?
                pub $field: $type,
            )*}

            impl From<$name> for Op {
                #[inline]
                fn from(op: $name) -> Self {
                    Self::$variant(op)
                }
            }

            impl Traits for $name { $($($traits)*)? }

            versioned_fields!($name $(= $born)? { $($field $(= $since)?),* });
        )*

        /// Gives the declarations to the macro `$then`, for the layers above that need them.
        macro_rules! with_ops {
            ($then:ident) => { $then! { $($variant($name) $text $(= $born)? { $($field: $type $(= $since)?),* })* } };
        }
        pub(crate) use with_ops;
    };
}

mod attention;
mod experts;
mod expression;
mod gemm;
mod parts;
mod table;
mod traits;

pub use expression::{Expression, Instruction};
pub use parts::*;
pub use table::*;
use traits::Class;
pub(crate) use traits::Product;

use super::Access;

impl Op {
    /// How many kinds of op [may fault](Self::may_fault).
    pub(crate) const FAULT_KINDS: usize = Self::faults_before(Self::FAULTS.len());

    const fn faults_before(place: usize) -> usize {
        if place == 0 { 0 } else { Self::faults_before(place - 1) + Self::FAULTS[place - 1].is_some() as usize }
    }

    /// What an error calls each [kind](Self::fault_kind) of op, and whether its flag may name a sequence.
    pub(crate) fn fault_names() -> impl Iterator<Item = (&'static str, bool)> {
        Self::FAULTS.iter().zip(Self::NAME_SEQUENCES).filter_map(|(name, &names)| Some(((*name)?, names)))
    }

    /// Whether each element of the output depends only on the elements in the same place of the inputs.
    #[inline]
    pub fn is_elementwise(&self) -> bool {
        self.class() == Class::Elementwise
    }

    /// Whether it is a convolution, a batch norm or a pooling: the ops that [`Dnn`](super::Dnn) is offered.
    #[inline]
    pub fn is_dnn(&self) -> bool {
        self.class() == Class::Dnn
    }

    /// Whether it reads indices or positions from the device, and so may raise the [fault flag](super::Call::fault).
    #[inline]
    pub fn may_fault(&self) -> bool {
        self.fault_kind().is_some()
    }

    /// The least that it reads plus the least that it writes, or 0 if only the device knows.
    pub(crate) fn bytes(&self) -> f64 {
        let mut all = 0.0;
        { *self }.for_each_tensor(|tensor, access, _| {
            all += traits::bytes(tensor) * if access == Access::Update { 2.0 } else { 1.0 };
        });
        self.bytes_given(all)
    }
}
