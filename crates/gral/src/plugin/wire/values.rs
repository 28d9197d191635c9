//! The C form of each plain type that an op's fields have.

use super::header::c_constants;
use super::{Encoded, Reader, Wire, c_field, if_original, record};
use crate::backend::codes::{ActivationKind, Code};
use crate::backend::version::since;
use crate::backend::{Input, MAX_RANK, Memory, Tensor};
use crate::{Activation, DType, Scalar};

macro_rules! numbers {
    ($($type:ty as $c_name:literal: $value:ident => $put:expr, $word:ident => $take:expr;)*) => {$(
        impl Wire for $type {
            const WORDS: usize = 1;

            fn put(&self, encoded: &mut Encoded) {
                let $value = *self;
                encoded.push($put);
            }

            fn take(reader: &mut Reader<'_>) -> Option<Self> {
                let $word = reader.word()?;
                $take
            }

            fn c_name() -> String {
                $c_name.into()
            }
        }
    )*};
}

numbers! {
    u64 as "uint64_t": value => value, word => Some(word);
    i64 as "int64_t": value => value as u64, word => Some(word as i64);
    usize as "uint64_t": value => value as u64, word => word.try_into().ok();
    bool as "uint64_t": value => value.into(), word => Some(word != 0);
    f64 as "double": value => value.to_bits(), word => Some(f64::from_bits(word));
    f32 as "double": value => f64::from(value).to_bits(), word => Some(f64::from_bits(word) as f32);
}

impl<const N: usize> Wire for [usize; N] {
    const WORDS: usize = N;

    fn put(&self, encoded: &mut Encoded) {
        self.iter().for_each(|number| number.put(encoded));
    }

    fn take(reader: &mut Reader<'_>) -> Option<Self> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = usize::take(reader)?;
        }
        Some(numbers)
    }

    fn c_name() -> String {
        format!("gral_u64x{N}")
    }

    fn c_definition(_: u32) -> String {
        format!("typedef uint64_t {}[{N}];\n", Self::c_name())
    }
}

impl<T: Code> Wire for T {
    const WORDS: usize = 1;

    fn put(&self, encoded: &mut Encoded) {
        encoded.push(self.code());
    }

    fn take(reader: &mut Reader<'_>) -> Option<Self> {
        Self::from_code(reader.word()?)
    }

    fn c_name() -> String {
        format!("gral_{}", T::NAME)
    }

    fn c_definition(contract: u32) -> String {
        if T::MEMBERS[0].since > contract {
            return String::new();
        }
        let members = T::MEMBERS.iter().map(|member| (member.name, member.since));
        format!("typedef uint64_t {};\n{}", Self::c_name(), c_constants(&Self::c_name(), members, contract))
    }
}

/// Declares flat structs that stand for types which C has no shape for.
macro_rules! flat {
    ($($type:ident as $c_name:literal, $head:literal { $($field:ident: $field_type:ty),* })*) => {$(
        pub(super) struct $type { $($field: $field_type),* }
        record!($type as $c_name, $head { $($field: $field_type),* });
    )*};
}

flat! {
    FlatTensor as "gral_tensor", "    /* An absent tensor has dtype 0. Strides count elements. */\n" {
        memory: Memory, dtype: u64, rank: usize, shape: [usize; MAX_RANK], strides: [usize; MAX_RANK]
    }
    FlatScalar as "gral_scalar", "" { is_integer: bool, real: f64, integer: i64 }
    FlatInput as "gral_input", "    /* The scalar counts if the tensor is absent. */\n" {
        tensor: Option<Tensor>, scalar: Scalar
    }
    FlatActivation as "gral_activation", "" { kind: ActivationKind, parameter: f32 }
}

record!(Memory as "gral_memory", "" { handle: u64, offset: usize });

/// Implements [`Wire`] for types by way of others.
macro_rules! by_way_of {
    ($($type:ty: $value:ident => $put:expr, $flat:ident: $flat_type:ty => $take:expr;)*) => {$(
        impl Wire for $type {
            const WORDS: usize = <$flat_type>::WORDS;

            fn put(&self, encoded: &mut Encoded) {
                let $value = *self;
                <$flat_type>::put(&$put, encoded);
            }

            fn take(reader: &mut Reader<'_>) -> Option<Self> {
                let $flat = <$flat_type as Wire>::take(reader)?;
                $take
            }

            fn c_name() -> String {
                <$flat_type>::c_name()
            }
        }
    )*};
}

by_way_of! {
    Option<Tensor>: tensor => match tensor {
        Some(Tensor { memory, dtype, rank, shape, strides }) => {
            FlatTensor { memory, dtype: dtype.code(), rank: rank.into(), shape, strides }
        }
        None => {
            let (memory, zeros) = (Memory { handle: 0, offset: 0 }, [0; MAX_RANK]);
            FlatTensor { memory, dtype: 0, rank: 0, shape: zeros, strides: zeros }
        }
    }, flat: FlatTensor => match flat {
        FlatTensor { dtype: 0, .. } => Some(None),
        FlatTensor { memory, dtype, rank, shape, strides } => {
            Tensor::strided(memory, DType::from_code(dtype)?, shape.get(..rank)?, &strides[..rank]).ok().map(Some)
        }
    };

    Tensor: tensor => Some(tensor), optional: Option<Tensor> => optional;

    Scalar: scalar => match scalar {
        Scalar::Float(real) => FlatScalar { is_integer: false, real, integer: 0 },
        Scalar::Int(integer) => FlatScalar { is_integer: true, real: integer as f64, integer },
    }, flat: FlatScalar => Some(if flat.is_integer { Scalar::Int(flat.integer) } else { Scalar::Float(flat.real) });

    Input: input => match input {
        Input::Tensor(tensor) => FlatInput { tensor: Some(tensor), scalar: Scalar::Float(0.0) },
        Input::Scalar(scalar) => FlatInput { tensor: None, scalar },
    }, flat: FlatInput => Some(flat.tensor.map_or(Input::Scalar(flat.scalar), Input::Tensor));

    Activation: activation => FlatActivation { kind: activation.split().0, parameter: activation.split().1 },
        flat: FlatActivation => Some(Activation::join(flat.kind, flat.parameter));
}
