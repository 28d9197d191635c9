//! The text of `gral_ops.h`.

use super::values::{FlatActivation, FlatInput, FlatScalar, FlatTensor};
use super::{Wire, c_ops, c_parts};
use crate::backend::codes::{ActivationKind, with_codes};
use crate::backend::{CONTRACT_VERSION, Expression, MAX_RANK, Memory};
use crate::operator::{Operator, ValueType};
use crate::*;

/// Such as `gelu_tanh` for `GeluTanh`.
fn snake_case(name: &str) -> String {
    let before = std::iter::once(' ').chain(name.chars());
    let letters = before.zip(name.chars()).flat_map(|(before, letter)| {
        let starts_word = letter.is_uppercase() && (before.is_lowercase() || before.is_numeric());
        starts_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    });
    // The exponent and the fraction of a small float are one word.
    letters.collect::<String>().replace("e4_m3", "e4m3")
}

/// Numbers the members, each a name and a version, from 1 on, and declares those that `contract` has.
pub(super) fn c_constants(
    family: &str,
    members: impl IntoIterator<Item = (&'static str, u32)>,
    contract: u32,
) -> String {
    let known = members.into_iter().zip(1u32..).filter(|&((_, since), _)| since <= contract);
    let lines = known.map(|((name, _), code)| format!("    {family}_{} = {code},\n", snake_case(name)).to_uppercase());
    format!("enum {{\n{}}};\n", lines.collect::<String>())
}

/// The text of `include/gral_ops.h`, which a test compares with that file.
#[doc(hidden)]
pub fn ops_header() -> String {
    ops_header_of(CONTRACT_VERSION)
}

/// The header as of any contract version. A test compares each released one with what was released.
#[doc(hidden)]
pub fn ops_header_of(contract: u32) -> String {
    macro_rules! definitions {
        ($($type:ty)*) => { vec![$(<$type>::c_definition(contract)),*] };
    }
    let arrays = [<[usize; 2]>::c_definition(contract), <[usize; MAX_RANK]>::c_definition(contract)];
    let values = definitions!(Memory FlatTensor FlatScalar FlatInput FlatActivation Expression);
    let mut types = [with_codes!(definitions), arrays.into(), values, c_parts(contract)].concat();
    types.retain(|definition| !definition.is_empty());
    let (types, ops) = (types.join("\n"), c_ops(contract).join("\n"));
    format!(
        "/* gral's codes and ops. This file is generated: `GRAL_BLESS=1 cargo test -p gral header` writes it.
 *
 * Each struct has the name and the fields of a type in `gral::backend`, whose documentation says what they mean. */

#ifndef GRAL_OPS_H
#define GRAL_OPS_H

#include <stdint.h>

{types}
/* The start of every op. `size` counts the bytes of the whole struct: a field beyond it is 0. Decline an op that is
 * larger than the struct that you know, unless the rest is all zeros. */
typedef struct {{
    uint64_t size;
    uint64_t kind;
}} gral_op;

{ops}
#endif
"
    )
}
