//! A product with an epilogue or of FP8, its checks, and the arguments that cuBLASLt and hipBLASLt take for it.

use crate::gemm::{self, Gemm};
use crate::{Error, ErrorKind, FloatType, Result};

/// Every address of such a product is a multiple of this, so that the algorithm depends on none.
pub const ALIGNMENT: u32 = 16;

/// What is done to each result last. There is no ReLU, since the libraries do not promise that theirs keeps NaN.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Epilogue<Bias> {
    bias: Option<Bias>,
    gelu_tanh: bool,
}

impl<Bias> Default for Epilogue<Bias> {
    fn default() -> Self {
        Self { bias: None, gelu_tanh: false }
    }
}

impl<Bias> Epilogue<Bias> {
    /// Adds `n` values of the output's type to each row.
    pub fn bias(self, bias: Option<Bias>) -> Self {
        Self { bias, ..self }
    }

    /// Then applies GELU, by its tanh approximation. The tanh itself may have only 11 bits.
    pub fn gelu_tanh(self, gelu_tanh: bool) -> Self {
        Self { gelu_tanh, ..self }
    }

    /// The bias, and the same epilogue with the bias at the address that `locate` gives.
    #[doc(hidden)]
    pub fn located(self, locate: impl FnOnce(&Bias) -> u64) -> (Option<Bias>, Epilogue<u64>) {
        let address = self.bias.as_ref().map(locate);
        (self.bias, Epilogue { bias: address, gelu_tanh: self.gelu_tanh })
    }
}

/// What a and b hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Factors {
    /// Floats of this type.
    Floats(FloatType),
    /// OCP's E4M3. Each side has the address and the count of its f32 scales: `m` and `n` of them, or one each.
    Fp8([(u64, usize); 2]),
}

/// A product as both libraries take it: column-major, so a and b have changed places.
#[derive(Clone, Copy, Debug)]
pub struct Arguments {
    /// Under FP8, the type of its first two operands means nothing.
    pub blas: gemm::Arguments,
    /// The rows and columns of each operand as it lies in memory.
    pub shapes: [[u64; 2]; 3],
    /// For FP8, the address of the first two operands' scales, and whether those are vectors.
    pub scales: Option<([u64; 2], bool)>,
    /// The address of the bias.
    pub bias: Option<u64>,
    /// Whether GELU ends it.
    pub gelu_tanh: bool,
}

impl Arguments {
    /// The arguments for `gemm` of the matrices at `addresses`, or `None` if c is empty.
    pub fn new(
        gemm: &Gemm,
        addresses: [u64; 3],
        factors: Factors,
        output: FloatType,
        Epilogue { bias, gelu_tanh }: Epilogue<u64>,
    ) -> Result<Option<Self>> {
        let unsupported = |why: &str| Err(Error::new(ErrorKind::Unsupported, format!("gemm: {why}")));
        let input = if let Factors::Floats(float) = factors { float } else { FloatType::F16 };
        let matrices = [(addresses[0], input), (addresses[1], input), (addresses[2], output)];
        let Some(blas) = gemm::Arguments::new(gemm, matrices)? else { return Ok(None) };
        let [n, m, k, batch] = blas.sizes.map(|size| size as usize);
        if !gemm.has_row_major_output() || batch > 1 || k == 0 {
            return unsupported("an epilogue or FP8 needs one product into a row-major c, with a k above 0");
        }
        let scales = match factors {
            Factors::Floats(_) => None,
            Factors::Fp8([(of_a, 1), (of_b, 1)]) => Some(([of_b, of_a], false)),
            Factors::Fp8([(of_a, rows), (of_b, columns)]) if [rows, columns] == [m, n] => Some(([of_b, of_a], true)),
            Factors::Fp8(_) => return unsupported("FP8 needs a scale for each row and column, or one for each side"),
        };
        let mut all = addresses.into_iter().chain(bias).chain(scales.into_iter().flat_map(|(both, _)| both));
        if all.any(|address| address % u64::from(ALIGNMENT) != 0) {
            return unsupported("an epilogue or FP8 needs addresses that are multiples of 16");
        }
        let shape = |index: usize| {
            let [rows, columns] = [[n, k], [k, m], [n, m]][index].map(|len| len as u64);
            if blas.operands[index].transposed { [columns, rows] } else { [rows, columns] }
        };
        let is_even = |index: usize| {
            let size = if index < 2 && scales.is_some() { 1 } else { matrices[index].1.size() as u64 };
            [shape(index)[0], blas.operands[index].leading as u64]
                .iter()
                .all(|len| len * size % u64::from(ALIGNMENT) == 0)
        };
        // On other lines cuBLASLt can leave a product of FP8 unwritten, and round a sum before its epilogue. It can do
        // the latter under a beta too.
        let could_round_twice = output != FloatType::F32 && (bias.is_some() || gelu_tanh);
        if (scales.is_some() || could_round_twice) && !(0..3).all(is_even) {
            return unsupported("FP8, or an epilogue into 16 bits, needs lines of a multiple of 16 bytes");
        }
        if could_round_twice && blas.beta != 0.0 {
            return unsupported("an epilogue into 16 bits needs a beta of 0");
        }
        Ok(Some(Self { blas, shapes: [0, 1, 2].map(shape), scales, bias, gelu_tanh }))
    }
}

/// Checks a product as [`gemm::check`] does, and that a bias of this length has a value for each column.
pub fn check(gemm: &Gemm, lens: [usize; 3], bias: Option<usize>) -> Result<()> {
    match bias.filter(|&len| len != gemm.columns()) {
        Some(len) => Err(Error::invalid(format!("gemm: the bias has {len} values for {} columns", gemm.columns()))),
        None => gemm::check(gemm, lens),
    }
}

/// Calls a function when it is dropped, such as one that destroys a descriptor.
pub struct Cleanup<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Cleanup<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Gives an `LtHandle` the calls that make a product, which are alike in both libraries.
///
/// Each descriptor is named by the functions that create and destroy it, and `compute` is plain f32 and then TF32. The
/// caller's module has the rest: `call!`, `data_type`, `describe`, `prefer`, `accept` and `lacking`.
#[macro_export]
macro_rules! lt_multiply {
    (
        library: $library:literal,
        product: [$new_product:ident, $drop_product:ident],
        preference: [$new_preference:ident, $drop_preference:ident],
        layout: [$new_layout:ident, $drop_layout:ident],
        heuristic: $heuristic:ident,
        matmul: $matmul:ident,
        compute: [$exact:expr, $tf32:expr],
        fp8: $fp8:expr,
    ) => {
        impl LtHandle {
            /// Queues a product by the first algorithm of the heuristics. The caller vouches for all its memory.
            unsafe fn multiply(
                &self,
                arguments: &$crate::lt::Arguments,
                workspace: (u64, usize),
            ) -> $crate::Result<()> {
                use std::ptr::null_mut;

                use $crate::lt::Cleanup;

                let (blas, (workspace, workspace_bytes)) = (arguments.blas, workspace);
                let compute = if blas.tf32 { $tf32 } else { $exact };
                // SAFETY: each descriptor is destroyed once, after its last use. The caller vouches for the memory,
                // and the two factors are read before the call returns.
                self.stream.with_current(|| unsafe {
                    let (mut product, mut preference) = (null_mut(), null_mut());
                    call!($new_product(&mut product, compute, data_type($crate::FloatType::F32)?))?;
                    let _product = Cleanup(move || drop(call!($drop_product(product))));
                    describe(product, arguments).map_err(lacking)?;
                    call!($new_preference(&mut preference))?;
                    let _preference = Cleanup(move || drop(call!($drop_preference(preference))));
                    prefer(preference, workspace_bytes)?;
                    let layout = |index: usize| -> $crate::Result<_> {
                        let (operand, [rows, columns]) = (blas.operands[index], arguments.shapes[index]);
                        let is_fp8 = index < 2 && arguments.scales.is_some();
                        let (data_type, mut layout) =
                            (if is_fp8 { $fp8 } else { data_type(operand.float)? }, null_mut());
                        call!($new_layout(&mut layout, data_type, rows, columns, operand.leading.into()))?;
                        Ok((layout, Cleanup(move || drop(call!($drop_layout(layout))))))
                    };
                    let layouts = [layout(0)?, layout(1)?, layout(2)?];
                    let [a, b, c] = layouts.each_ref().map(|layout| layout.0);

                    let (mut found, mut count) = (Default::default(), 0);
                    call!($heuristic(self.handle, product, a, b, c, c, preference, 1, &mut found, &mut count))
                        .map_err(lacking)?;
                    if count == 0 {
                        let why = concat!("gemm: ", $library, " has no algorithm for it");
                        return Err($crate::Error::new($crate::ErrorKind::Unsupported, why));
                    }
                    accept(&found, arguments)?;
                    let [a_at, b_at, c_at] = blas.operands.map(|operand| operand.address as *mut _);
                    let (alpha, beta) = ((&raw const blas.alpha).cast(), (&raw const blas.beta).cast());
                    #[rustfmt::skip]
                                    let queued = call!($matmul(
                                        self.handle, product, alpha, a_at, a, b_at, b, beta, c_at, c, c_at, c,
                                        &found.algo, workspace as *mut _, workspace_bytes, self.stream.as_raw().cast(),
                                    ));
                    queued
                })
            }
        }
    };
}

/// Gives an `LtHandle`, which has the field `stream` and `gemm_raw`, its safe methods over the slices of the crate `$api`.
#[macro_export]
macro_rules! lt_methods {
    ($api:ident) => {
        impl LtHandle {
            /// The stream that it queues on.
            pub fn stream(&self) -> &$api::Stream {
                &self.stream
            }

            /// Queues a product with an epilogue. The output has the type of the inputs, or is f32.
            ///
            /// It is `Unsupported` for a batch, a column-major c, an address that is no multiple of 16, and whatever
            /// the library has no algorithm for. So that a 16-bit result is rounded once, an epilogue into one also needs
            /// a beta of 0, and lines whose lengths and distances are multiples of 16 bytes. cuBLASLt's handle also
            /// refuses one whose sum the library would split, as in a deep product of few rows: sum that into f32.
            pub fn gemm<'a, I: $api::Float, O: $api::Float>(
                &mut self,
                gemm: &$crate::gemm::Gemm,
                a: impl Into<$api::Slice<'a, I>>,
                b: impl Into<$api::Slice<'a, I>>,
                c: impl Into<$api::SliceMut<'a, O>>,
                epilogue: $crate::lt::Epilogue<$api::Slice<'a, O>>,
            ) -> $crate::Result<()> {
                let factors = $crate::lt::Factors::Floats(I::TYPE);
                self.queue_slices(gemm, [a.into(), b.into()], factors, &[], c.into(), epilogue)
            }

            /// The same for the bytes of OCP E4M3 values, times `scales`: one for each row of a and each column of b,
            /// or one for each side. It always needs such lines. Most devices take only a row-major a and a column-major b.
            pub fn gemm_fp8<'a, O: $api::Float>(
                &mut self,
                gemm: &$crate::gemm::Gemm,
                inputs: [$api::Slice<'a, u8>; 2],
                scales: [$api::Slice<'a, f32>; 2],
                c: impl Into<$api::SliceMut<'a, O>>,
                epilogue: $crate::lt::Epilogue<$api::Slice<'a, O>>,
            ) -> $crate::Result<()> {
                let factors = $crate::lt::Factors::Fp8(scales.map(|scales| (scales.address(), scales.len())));
                self.queue_slices(gemm, inputs, factors, &scales, c.into(), epilogue)
            }

            fn queue_slices<I: $crate::Pod, O: $api::Float>(
                &mut self,
                gemm: &$crate::gemm::Gemm,
                [a, b]: [$api::Slice<'_, I>; 2],
                factors: $crate::lt::Factors,
                scales: &[$api::Slice<'_, f32>],
                c: $api::SliceMut<'_, O>,
                epilogue: $crate::lt::Epilogue<$api::Slice<'_, O>>,
            ) -> $crate::Result<()> {
                let (c, (bias, epilogue)) = ($api::Slice::from(c), epilogue.located(|bias| bias.address()));
                $crate::lt::check(gemm, [a.len(), b.len(), c.len()], bias.map(|bias| bias.len()))?;
                let stream = self.stream().clone();
                let others = bias.iter().map(|bias| bias.context()).chain(scales.iter().map(|scales| scales.context()));
                if [a.context(), b.context(), c.context()].into_iter().chain(others).any(|it| it != stream.context()) {
                    return Err($crate::Error::invalid("gemm: a buffer belongs to another context"));
                }
                let mut used = vec![a.into(), b.into(), c.into()];
                bias.into_iter().for_each(|bias| used.push(bias.into()));
                scales.iter().for_each(|&scales| used.push(scales.into()));
                let addresses = [a.address(), b.address(), c.address()];
                // SAFETY: each tensor is inside its slice, c was borrowed exclusively, and `using` orders them all.
                stream.using(&used, || unsafe { self.gemm_raw(gemm, addresses, factors, O::TYPE, epilogue, None) })
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::Layout;

    fn linear(m: usize, n: usize, k: usize) -> Gemm {
        Gemm::new(m, n, k).layouts(Layout::row_major(k), Layout::column_major(k), Layout::row_major(n))
    }

    #[test]
    fn what_cublaslt_gets_wrong_is_refused() {
        use FloatType::{BF16, F16, F32};
        let takes = |gemm: Gemm, factors, output, epilogue| {
            let arguments = Arguments::new(&gemm, [16, 32, 48], factors, output, epilogue);
            arguments.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Unsupported)).is_ok()
        };
        let (plain, halves, fp8) = (Epilogue::default(), Factors::Floats(F16), Factors::Fp8([(64, 1), (80, 1)]));
        let padded = linear(5, 8, 8).layouts(Layout::row_major(8), Layout::column_major(9), Layout::row_major(8));
        for epilogue in [plain.bias(Some(96)), plain.gelu_tanh(true)] {
            assert!(takes(linear(5, 8, 8), halves, F16, epilogue) && takes(linear(1, 8, 16), fp8, BF16, epilogue));
            assert!(!takes(linear(5, 8, 16).beta(1.0), fp8, BF16, epilogue));
            for gemm in [linear(6, 9, 256), linear(6, 8, 255), padded, linear(5, 8, 8).beta(1.0)] {
                assert!(!takes(gemm, halves, F16, epilogue) && takes(gemm, halves, F32, epilogue), "{gemm:?}");
            }
        }
        assert!(takes(linear(4, 4, 32), fp8, F32, plain) && takes(linear(4, 8, 32).beta(1.0), fp8, BF16, plain));
        assert!(!takes(linear(4, 1, 32), fp8, F32, plain) && !takes(linear(4, 4, 24), fp8, F32, plain));
    }

    #[test]
    fn the_sides_change_places_with_their_scales() {
        let linear = linear(2, 8, 16);
        let of = |gemm: &Gemm, counts: [usize; 2], bias| {
            let factors = Factors::Fp8([(64, counts[0]), (80, counts[1])]);
            Arguments::new(gemm, [16, 32, 48], factors, FloatType::BF16, Epilogue::default().bias(Some(bias)))
        };
        let arguments = of(&linear, [2, 8], 96).unwrap().unwrap();
        assert_eq!(
            arguments.blas.operands.map(|it| (it.address, it.transposed)),
            [(32, true), (16, false), (48, false)]
        );
        assert_eq!((arguments.shapes, arguments.scales), ([[16, 8], [16, 2], [8, 2]], Some(([80, 64], true))));
        for refused in [of(&linear, [8, 2], 96), of(&linear, [1, 1], 98), of(&linear.batch(2), [1, 1], 96)] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
        }
        assert!(check(&linear, [32, 128, 16], Some(8)).is_ok() && check(&linear, [32, 128, 16], Some(2)).is_err());
    }
}
