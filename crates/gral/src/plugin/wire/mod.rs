//! Ops as the C structs of `gral_ops.h`, in which every field is eight bytes.
//!
//! An op's struct has the fields of contract version 1, then those that version 2 added, and so on. What a version adds
//! to a nested struct goes there too, so no field ever moves. A plugin gets the struct up to its own version.

mod expression;
mod header;
mod values;

pub use header::{ops_header, ops_header_of};

use crate::backend::version::since;
use crate::backend::*;
use crate::{
    Activation, Binary, Compare, Distribution, GemmActivation, Pairing, PoolMode, QuantFormat, Reduce, Scalar, Unary,
};

/// Room for the largest op.
const MOST_WORDS: usize = HEADER_WORDS + Expression::WORDS;

/// The words of `gral_op`: its size in bytes, and its kind.
const HEADER_WORDS: usize = 2;

/// An op on its way to a plugin.
pub(super) struct Encoded {
    words: [u64; MOST_WORDS],
    len: usize,
}

impl Encoded {
    fn new<T: Wire>(kind: u64, op: &T, contract: u32) -> Self {
        const { assert!(HEADER_WORDS + T::WORDS <= MOST_WORDS) };
        let mut encoded = Self { words: [0; MOST_WORDS], len: HEADER_WORDS };
        op.put(&mut encoded);
        (2..=contract).for_each(|version| op.put_added(1, version, &mut encoded));
        encoded.words[..HEADER_WORDS].copy_from_slice(&[(encoded.len * size_of::<u64>()) as u64, kind]);
        encoded
    }

    fn push(&mut self, word: u64) {
        self.words[self.len] = word;
        self.len += 1;
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words[..self.len]
    }
}

/// The words of an op that are still to be read.
struct Reader<'a>(&'a [u64]);

impl Reader<'_> {
    fn word(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    /// An op, up to version `contract`. Fields that an older sender lacks keep their defaults.
    fn whole<T: Wire>(mut self, contract: u32) -> Option<T> {
        let mut op = T::take(&mut self)?;
        for version in 2..=contract {
            if !self.0.is_empty() {
                op.take_added(1, version, &mut self)?;
            }
        }
        self.0.iter().all(|&word| word == 0).then_some(op)
    }
}

/// A type with a C counterpart.
///
/// The methods that end in `added` are for the part of it that `version` added, in a field that came in `since`.
trait Wire: Sized {
    /// Its size, with the fields of every version.
    const WORDS: usize;

    /// Writes it, without the fields that have a version of their own.
    fn put(&self, encoded: &mut Encoded);

    /// Reads what `put` wrote.
    fn take(reader: &mut Reader<'_>) -> Option<Self>;

    fn c_name() -> String;

    /// Its declaration as of `contract`, if C lacks it.
    fn c_definition(_contract: u32) -> String {
        String::new()
    }

    fn put_added(&self, since: u32, version: u32, encoded: &mut Encoded) {
        if since == version {
            self.put(encoded);
        }
    }

    fn take_added(&mut self, since: u32, version: u32, reader: &mut Reader<'_>) -> Option<()> {
        if since == version {
            *self = Self::take(reader)?;
        }
        Some(())
    }

    /// The lines that declare that part, for a field called `name`.
    fn c_added(name: &str, since: u32, version: u32) -> String {
        if since == version { c_field::<Self>(name) } else { String::new() }
    }
}

fn c_field<T: Wire>(name: &str) -> String {
    format!("    {} {};\n", T::c_name(), name.trim_start_matches('_'))
}

/// The first expression for a field with no version of its own, and the second for any other.
macro_rules! if_original {
    ($original:expr, $later:expr) => {
        $original
    };
    ($original:expr, $later:expr, $since:literal) => {
        $later
    };
}

/// Implements [`Wire`] for a struct, given all of its fields. `$head` is C text that goes before them.
macro_rules! record {
    ($type:ident as $c_name:expr, $head:literal { $($field:ident: $field_type:ty $(= $since:literal)?),* }) => {
        impl Wire for $type {
            const WORDS: usize = 0 $(+ <$field_type>::WORDS)*;

            fn put(&self, encoded: &mut Encoded) {
                $(if_original!(self.$field.put(encoded), () $(, $since)?);)*
            }

            fn take(reader: &mut Reader<'_>) -> Option<Self> {
                Some(Self { $($field: if_original!(Wire::take(reader)?, Default::default() $(, $since)?)),* })
            }

            fn c_name() -> String {
                $c_name.into()
            }

            fn c_definition(contract: u32) -> String {
                let original = [$(
                    if_original!(c_field::<$field_type>(stringify!($field)), String::new() $(, $since)?)
                ),*];
                let added: String = (2..=contract).map(|version| Self::c_added("", 1, version)).collect();
                format!("typedef struct {{\n{}{}{added}}} {};\n", $head, original.concat(), $c_name)
            }

            fn put_added(&self, since: u32, version: u32, encoded: &mut Encoded) {
                $(self.$field.put_added(since.max(since!($($since)?)), version, encoded);)*
            }

            fn take_added(&mut self, since: u32, version: u32, reader: &mut Reader<'_>) -> Option<()> {
                $(self.$field.take_added(since.max(since!($($since)?)), version, reader)?;)*
                Some(())
            }

            fn c_added(name: &str, since: u32, version: u32) -> String {
                let name = |field: &str| format!("{name}_{field}");
                [$(<$field_type>::c_added(&name(stringify!($field)), since.max(since!($($since)?)), version)),*].concat()
            }
        }
    };
}
use {if_original, record};

macro_rules! part_records {
    ($($name:ident $text:literal $(= $born:literal)? { $($fields:tt)* })*) => {
        $(record!($name as concat!("gral_", $text), "" { $($fields)* });)*

        /// The structs that ops of `contract` share. Each keeps the fields that it began with.
        fn c_parts(contract: u32) -> Vec<String> {
            [$((since!($($born)?) <= contract).then(|| $name::c_definition(1))),*].into_iter().flatten().collect()
        }
    };
}
with_parts!(part_records);

macro_rules! op_records {
    ($($variant:ident($name:ident) $text:literal $(= $born:literal)? { $($fields:tt)* })*) => {
        $(record!($name as concat!("gral_", $text, "_op"), "    gral_op header;\n" { $($fields)* });)*

        enum Place { $($variant),* }

        /// An op for a plugin of version `contract`, which the op is no newer than.
        pub(super) fn encode(op: &Op, contract: u32) -> Encoded {
            match op { $(Op::$variant(op) => Encoded::new(Place::$variant as u64 + 1, op, contract)),* }
        }

        /// `None` for an op, a code or a field in use that is newer than this gral.
        pub(super) fn decode(words: &[u64]) -> Option<Op> {
            let ([_, kind], fields) = words.split_first_chunk::<HEADER_WORDS>()?;
            $(if *kind == Place::$variant as u64 + 1 {
                return Reader(fields).whole(CONTRACT_VERSION).map(Op::$variant);
            })*
            None
        }

        /// The kinds and the structs of the ops of `contract`.
        fn c_ops(contract: u32) -> Vec<String> {
            let kinds = header::c_constants("gral_op", [$(($text, since!($($born)?))),*], contract);
            let structs = [$((since!($($born)?) <= contract).then(|| $name::c_definition(contract))),*];
            [kinds].into_iter().chain(structs.into_iter().flatten()).collect()
        }
    };
}
with_ops!(op_records);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::codes::code;
    use crate::backend::version::{Versioned, versioned_fields};

    fn norm() -> Op {
        let x = Tensor::strided(Memory { handle: 7, offset: 4 }, crate::DType::BF16, &[2, 3], &[5, 1]).unwrap();
        NormOp::plain(true, 0.25, x, x.select(0, 1).unwrap(), x).into()
    }

    #[test]
    fn an_op_survives_the_trip_and_newer_fields_that_are_unused() {
        for extra in [0, 3] {
            let words = [encode(&norm(), CONTRACT_VERSION).words(), &vec![0; extra]].concat();
            assert_eq!(format!("{:?}", decode(&words).unwrap()), format!("{:?}", norm()));
        }
    }

    #[test]
    fn what_is_newer_or_cut_short_is_declined() {
        let words = encode(&norm(), CONTRACT_VERSION).words().to_vec();
        assert_eq!(words[0] as usize, size_of_val(&words[..]));
        let changed = |place: usize, word| [&words[..place], &[word], &words[place + 1..]].concat();
        let (kind, dtype, rank) = (changed(1, 999), changed(6, 999), changed(7, 9));
        for words in [kind, dtype, rank, [&words[..], &[1]].concat(), words[..40].to_vec(), Vec::new()] {
            assert!(decode(&words).is_none(), "{words:?}");
        }
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    enum Mode {
        #[default]
        Old,
        New,
    }
    code!(Mode "mode" [Old #[since = 4] New]);

    /// A nested struct that gained a field in its middle.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    struct Inner {
        size: usize,
        ceil: bool,
        step: usize,
    }
    record!(Inner as "gral_inner", "" { size: usize, ceil: bool = 2, step: usize });
    versioned_fields!(Inner { size, ceil = 2, step });

    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    struct Outer {
        inner: Inner,
        mode: Mode,
        last: usize,
    }
    record!(Outer as "gral_outer", "" { inner: Inner, mode: Mode = 3, last: usize });
    versioned_fields!(Outer { inner, mode = 3, last });

    const OLD: Outer = Outer { inner: Inner { size: 5, ceil: false, step: 6 }, mode: Mode::Old, last: 7 };
    const NESTED: Outer = Outer { inner: Inner { ceil: true, ..OLD.inner }, ..OLD };

    #[test]
    fn an_option_counts_only_while_it_is_used() {
        assert_eq!([OLD, NESTED, Outer { mode: Mode::New, ..OLD }].map(|op| op.version()), [1, 2, 4]);
        assert!(NESTED.check_version("op", 1).is_err() && NESTED.check_version("op", 2).is_ok());
    }

    #[test]
    fn later_fields_move_no_earlier_one() {
        for (op, contract, fields) in [(OLD, 1, &[5, 6, 7][..]), (NESTED, 2, &[5, 6, 7, 1]), (OLD, 3, &[5, 6, 7, 0, 1])]
        {
            let encoded = Encoded::new(9, &op, contract);
            assert_eq!(encoded.words(), [&[8 * (2 + fields.len() as u64), 9], fields].concat());
            assert_eq!(Reader(fields).whole(4), Some(op));
        }
        let declared =
            "typedef struct { gral_inner inner; uint64_t last; uint64_t inner_ceil; gral_mode mode; } gral_outer;";
        assert!(Outer::c_definition(3).split_whitespace().eq(declared.split_whitespace()));
        assert!(!Inner::c_definition(1).contains("ceil") && !Mode::c_definition(3).contains("NEW"));
    }
}
