//! Vectors of 16 lanes, and the choice among their instruction sets at run time.
//!
//! A hot loop is written once, inside [`multiversion!`], which compiles it for each [`Level`]. It is either plain
//! scalar code that the compiler vectorizes, or code over [`Floats`] and [`Words`].

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
pub(super) mod portable;

use std::sync::LazyLock;

use crate::Result;
use crate::error::invalid;

/// The 32-bit lanes of a vector, at every level.
pub(super) const LANES: usize = 16;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// What the build's target always has.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 with BW, DQ, VL and VNNI.
    Avx512,
}

impl Level {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// The best that this processor has.
    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if wide && has!("avx512vnni") { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }

    /// The highest level that `GRAL_CPU_SIMD` allows.
    pub(super) fn cap() -> Result<Self> {
        let Some(name) = std::env::var_os("GRAL_CPU_SIMD").filter(|name| !name.is_empty()) else {
            return Ok(Self::Avx512);
        };
        let level = [Self::Portable, Self::Avx2, Self::Avx512].into_iter().find(|level| name == level.name());
        level.ok_or_else(|| invalid!("GRAL_CPU_SIMD is {name:?}, but must be portable, avx2 or avx512"))
    }

    /// The level in use, which the processor has. Opening the device reports a bad cap.
    #[inline]
    pub(super) fn current() -> Self {
        static CURRENT: LazyLock<Level> = LazyLock::new(|| Level::detect().min(Level::cap().unwrap_or(Level::Avx512)));
        *CURRENT
    }
}

/// Sixteen f32 values.
///
/// A type that implements it may need instructions that the processor lacks, so only [`multiversion!`] names one.
/// Each unsafe method needs its pointer to be valid for the values that it moves, and takes any alignment.
pub(super) trait Floats: Copy {
    /// The integers of the same instruction set.
    type Words: Words;
    /// The instruction set.
    const LEVEL: Level;

    fn splat(value: f32) -> Self;
    /// The f16 with these bits, in each lane.
    fn splat_f16(bits: u16) -> Self;
    /// Converts signed integers.
    fn from_words(words: Self::Words) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    /// Eight f16 values, each in two lanes in a row.
    unsafe fn load_f16_twice(from: *const u16) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_f16(self, to: *mut u16);
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self · factor + addend`, fused where that is fast.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the lanes, in a fixed order.
    fn sum(self) -> f32;
    /// Transposes eight rows of eight values. Strides count values.
    unsafe fn transpose_square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize);

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn from_array(values: &[f32; LANES]) -> Self {
        // SAFETY: the array has a value for each lane.
        unsafe { Self::load(values.as_ptr()) }
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        let mut values = [0.0; LANES];
        // SAFETY: the array has room for each lane.
        unsafe { self.store(values.as_mut_ptr()) };
        values
    }
}

/// Sixteen 32-bit integers, or their 64 bytes. The conditions of [`Floats`] hold here too.
pub(super) trait Words: Copy {
    fn splat(value: u32) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    /// Sixteen signed bytes, one a lane.
    unsafe fn load_i8(from: *const u8) -> Self;
    /// Eight unsigned bytes, each in two lanes in a row.
    unsafe fn load_u8_twice(from: *const u8) -> Self;
    /// Eight words in the first eight lanes, and again in the others, there shifted right by four bits.
    unsafe fn load_nibbles(from: *const u8) -> Self;
    fn to_array(self) -> [u32; LANES];
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    /// Shifts each lane left, or right if `bits` is negative.
    fn shift(self, bits: i32) -> Self;
    /// Replaces each byte, which is below 16, by that entry of `table`.
    fn look_up(self, table: [u8; 16]) -> Self;
    /// Adds to each lane the 16 products of its bytes in `unsigned`, of `bits` bits each, and in `signed`, of ±127.
    fn add_products(self, unsigned: [Self; 4], bits: u32, signed: [Self; 4]) -> Self;
}

/// Defines a function whose body is compiled for each [`Level`], with `V` as that level's [`Floats`].
/// What the body calls must be `#[inline(always)]` to be compiled with it.
macro_rules! multiversion {
    ($(#[$meta:meta])* $vis:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)? $body:block) => {
        $crate::backends::cpu::simd::multiversion!(@ $(#[$meta])* $vis [] $name($($argument: $type),*) [$($output)?] $body);
    };
    (
        $(#[$meta:meta])*
        $vis:vis unsafe fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)? $body:block
    ) => {
        $crate::backends::cpu::simd::multiversion!(@ $(#[$meta])* $vis [unsafe] $name($($argument: $type),*) [$($output)?] $body);
    };
    (
        @ $(#[$meta:meta])* $vis:vis [$($unsafety:tt)?]
        $name:ident($($argument:ident: $type:ty),*) [$($output:ty)?] $body:block
    ) => {
        $(#[$meta])*
        #[inline]
        #[allow(dead_code, reason = "a body need not name `V`")]
        $vis $($unsafety)? fn $name($($argument: $type),*) $(-> $output)? {
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
            #[inline(never)]
            unsafe fn avx512($($argument: $type),*) $(-> $output)? {
                type V = $crate::backends::cpu::simd::avx512::Vector;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c")]
            #[inline(never)]
            unsafe fn avx2($($argument: $type),*) $(-> $output)? {
                type V = $crate::backends::cpu::simd::avx2::Vector;
                $body
            }
            #[inline(never)]
            unsafe fn portable($($argument: $type),*) $(-> $output)? {
                type V = $crate::backends::cpu::simd::portable::Vector;
                $body
            }
            // SAFETY: the processor has the current level, and any other condition is the caller's.
            unsafe {
                match $crate::backends::cpu::simd::Level::current() {
                    #[cfg(target_arch = "x86_64")]
                    $crate::backends::cpu::simd::Level::Avx512 => avx512($($argument),*),
                    #[cfg(target_arch = "x86_64")]
                    $crate::backends::cpu::simd::Level::Avx2 => avx2($($argument),*),
                    _ => portable($($argument),*),
                }
            }
        }
    };
}

pub(super) use multiversion;

/// Defines methods that are each one expression of intrinsics.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($parameters:tt)*) $(-> $output:ty)? $body:block)*) => {$(
        #[inline(always)]
        $($keyword)+ ($($parameters)*) $(-> $output)? {
            // SAFETY: `multiversion!` names the type only where the processor has its level, and the caller of an
            // unsafe method vouches for the pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
use intrinsics;

/// A value at any address. Debug builds check each use of `read_unaligned` and of the `loadu` intrinsics for overlap,
/// which makes the inner loops several times slower.
#[repr(C, packed)]
struct Unaligned<T>(T);

/// # Safety
///
/// The bytes of a `T` can be read at `from`, and are one.
#[inline(always)]
pub(super) unsafe fn read<T: Copy>(from: *const impl Sized) -> T {
    // SAFETY: passed on to the caller.
    unsafe { from.cast::<Unaligned<T>>().read().0 }
}

/// # Safety
///
/// The bytes of a `T` can be written at `to`.
#[inline(always)]
unsafe fn write<T>(to: *mut impl Sized, value: T) {
    // SAFETY: passed on to the caller.
    unsafe { to.cast::<Unaligned<T>>().write(Unaligned(value)) }
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
