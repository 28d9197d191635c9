//! The members of each enum that a backend meets, in the order that numbers them, with their contract versions.
//!
//! A new member goes last, after `#[since = N]`. One that is missing here fails the build.

use crate::operator::{Operator, ValueType, with_operators};
use crate::{
    Activation, Binary, Compare, DType, DeviceKind, Distribution, ErrorKind, GemmActivation, MemoryKind, Pairing,
    PoolMode, QuantFormat, Reduce, Unary,
};

/// An enum without fields.
pub(crate) trait Code: Copy + 'static {
    /// What C calls it, after `gral_`.
    const NAME: &str;
    const MEMBERS: &[Member<Self>];

    /// Where it is among the [`MEMBERS`](Self::MEMBERS).
    fn place(self) -> usize;

    /// Its number for a plugin. 0 is left to mean that there is none.
    fn code(self) -> u64 {
        self.place() as u64 + 1
    }

    fn from_code(code: u64) -> Option<Self> {
        Self::MEMBERS.get(usize::try_from(code).ok()?.checked_sub(1)?).map(|member| member.value)
    }
}

pub(crate) struct Member<T> {
    pub value: T,
    pub name: &'static str,
    pub since: u32,
}

/// Implements [`Code`] for an enum.
macro_rules! code {
    ($type:ident $name:literal [$($(#[since = $since:literal])? $variant:ident)*]) => {
        impl $crate::backend::codes::Code for $type {
            const NAME: &str = $name;
            const MEMBERS: &[$crate::backend::codes::Member<Self>] = &[$($crate::backend::codes::Member {
                value: Self::$variant,
                name: stringify!($variant),
                since: $crate::backend::version::since!($($since)?),
            }),*];

            fn place(self) -> usize {
                #[allow(clippy::upper_case_acronyms)]
                enum Place { $($variant),* }
                match self { $(Self::$variant => Place::$variant as usize),* }
            }
        }
    };
}
#[cfg(test)]
pub(crate) use code;

macro_rules! type_codes {
    ($($(#[doc = $doc:literal])* $(#[since = $since:literal])? $variant:ident $rust:tt $size:tt $class:tt;)*) => {
        code!(DType "dtype" [$($(#[since = $since])? $variant)*]);
    };
}
gral_kernels::element_types!(type_codes);

macro_rules! format_codes {
    ($($(#[doc = $doc:literal])* $(#[since = $since:literal])?
        $variant:ident $name:tt $values:tt in $bytes:tt $kind:tt $details:tt;)*) => {
        code!(QuantFormat "format" [$($(#[since = $since])? $variant)*]);
    };
}
gral_kernels::quant_formats!(format_codes);

macro_rules! operator_codes {
    ($($(#[doc = $doc:literal])* $variant:ident $name:tt $more:tt $domain:expr $(=> $result:ident)?;)*) => {
        code!(Operator "operator" [$(#[since = 2] $variant)*]);
    };
}
with_operators!(operator_codes);

/// Lists the enums in the order of the C header. One without members here has them from its table above.
macro_rules! codes {
    ($($type:ident $($name:literal [$($members:tt)*])?;)*) => {
        $($(code!($type $name [$($members)*]);)?)*

        /// Gives the enums to the macro `$then`, for the layers above that need them.
        macro_rules! with_codes {
            ($then:ident) => { $then! { $($type)* } };
        }
        pub(crate) use with_codes;
    };
}

codes! {
    ErrorKind "status" [
        InvalidArgument OutOfRange OutOfMemory Unavailable Unsupported Compile Busy Timeout DeviceLost Backend
    ];
    DeviceKind "device_kind" [Gpu Cpu Other];
    MemoryKind "memory_kind" [Device Pinned Managed];
    DType;
    Unary "unary" [
        Exp Log Sqrt Rsqrt Sin Cos Tanh Abs Neg Reciprocal Square Sign Floor Ceil Round Erf Silu Gelu GeluTanh
    ];
    Binary "binary" [Add Sub Mul Div Pow Maximum Minimum Swiglu TanhPrime];
    Compare "compare" [Eq Ne Lt Le Gt Ge];
    ActivationKind "activation_kind" [Sigmoid Relu Tanh ClippedRelu Elu];
    Reduce "reduce" [Sum Mean Max Min ArgMax ArgMin];
    Pairing "pairing" [Half Adjacent];
    PoolMode "pool_mode" [Max AverageIncludePad AverageExcludePad];
    Distribution "distribution" [Uniform Normal];
    QuantFormat;
    GemmActivation "gemm_activation" [
        #[since = 2] Identity #[since = 2] Relu #[since = 2] Gelu #[since = 2] GeluTanh #[since = 2] Silu
    ];
    ValueType "value_type" [
        #[since = 2] Bool #[since = 2] F32 #[since = 2] U8 #[since = 2] U32 #[since = 2] I32 #[since = 2] I64
    ];
    Operator;
}

/// An [`Activation`] without its parameter.
#[derive(Clone, Copy)]
pub(crate) enum ActivationKind {
    Sigmoid,
    Relu,
    Tanh,
    ClippedRelu,
    Elu,
}

impl Activation {
    /// Its kind and its parameter, which is 0 if it has none.
    pub(crate) fn split(self) -> (ActivationKind, f32) {
        match self {
            Self::Sigmoid => (ActivationKind::Sigmoid, 0.0),
            Self::Relu => (ActivationKind::Relu, 0.0),
            Self::Tanh => (ActivationKind::Tanh, 0.0),
            Self::ClippedRelu(ceiling) => (ActivationKind::ClippedRelu, ceiling),
            Self::Elu(alpha) => (ActivationKind::Elu, alpha),
        }
    }

    pub(crate) fn join(kind: ActivationKind, parameter: f32) -> Self {
        match kind {
            ActivationKind::Sigmoid => Self::Sigmoid,
            ActivationKind::Relu => Self::Relu,
            ActivationKind::Tanh => Self::Tanh,
            ActivationKind::ClippedRelu => Self::ClippedRelu(parameter),
            ActivationKind::Elu => Self::Elu(parameter),
        }
    }
}
