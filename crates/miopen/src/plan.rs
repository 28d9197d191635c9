//! Choosing a kernel for a convolution, through MIOpen's immediate mode, which runs nothing.

use gral_hip::Device;

use crate::convolution::Descriptors;
use crate::error::call;
use crate::sys::{miopenConvAlgorithm_t, miopenConvSolution_t, miopenHandle_t};
use crate::{Convolution, Error, ErrorKind, Handle, Pass, Result};

const MAX_WORKSPACE_BYTES: usize = 1 << 30;
/// `ConvDirectNaiveConv` of each pass. MIOpen keeps the numbers of its solvers from release to release.
const NAIVE_SOLVERS: [u64; 3] = [85, 86, 87];
/// More than MIOpen has for any one convolution.
pub(crate) const MAX_SOLUTIONS: usize = 64;

/// A family of MIOpen's convolution kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Unfolds the image, and calls rocBLAS.
    Gemm,
    /// Loops over the window.
    Direct,
    /// Multiplies Fourier transforms.
    Fft,
    /// Winograd's minimal filtering.
    Winograd,
    /// A matrix product that unfolds the image as it goes.
    ImplicitGemm,
    /// One that is newer than this crate.
    Other,
}

impl Algorithm {
    pub(crate) fn from_raw(raw: miopenConvAlgorithm_t) -> Self {
        match raw {
            miopenConvAlgorithm_t::miopenConvolutionAlgoGEMM => Self::Gemm,
            miopenConvAlgorithm_t::miopenConvolutionAlgoDirect => Self::Direct,
            miopenConvAlgorithm_t::miopenConvolutionAlgoFFT => Self::Fft,
            miopenConvAlgorithm_t::miopenConvolutionAlgoWinograd => Self::Winograd,
            miopenConvAlgorithm_t::miopenConvolutionAlgoImplicitGEMM => Self::ImplicitGemm,
            _ => Self::Other,
        }
    }
}

/// A convolution with the kernel that runs it. Any handle of the same device can run it.
#[derive(Debug)]
pub struct Plan {
    pub(crate) convolution: Convolution,
    pub(crate) descriptors: Descriptors,
    pub(crate) solution: miopenConvSolution_t,
    pub(crate) device: Device,
}

impl Plan {
    /// What it runs.
    pub fn convolution(&self) -> &Convolution {
        &self.convolution
    }

    /// The family of its kernel.
    pub fn algorithm(&self) -> Algorithm {
        Algorithm::from_raw(self.solution.algorithm)
    }

    /// The scratch memory that each run needs.
    pub fn workspace_bytes(&self) -> usize {
        self.solution.workspace_size
    }
}

impl Handle {
    /// The plan that MIOpen expects to be fastest, among those whose workspace is at most 1 GiB. It goes by the times
    /// that MIOpen has on record for the machine, and otherwise by heuristics. This compiles the kernel.
    pub fn plan(&mut self, convolution: &Convolution) -> Result<Plan> {
        let (descriptors, device) = (convolution.describe()?, self.stream().context().device());
        let allowed = |solution: &&miopenConvSolution_t| {
            let exact = matches!(
                Algorithm::from_raw(solution.algorithm),
                Algorithm::Gemm | Algorithm::Direct | Algorithm::ImplicitGemm
            );
            (exact || convolution.any_algorithm)
                && (convolution.naive || !NAIVE_SOLVERS.contains(&solution.solution_id))
                && solution.workspace_size <= MAX_WORKSPACE_BYTES
        };
        let solution = self.enter(|handle| {
            let lacks =
                |why| Error::new(ErrorKind::Unsupported, format!("MIOpen has no kernel for {convolution:?}: {why}"));
            // For a case that it lacks, MIOpen gives an empty list or any of several statuses.
            // SAFETY: the handle is alive.
            let offered = unsafe { solutions(handle, convolution.pass, &descriptors) };
            let mut reason = "it offers none".to_owned();
            for solution in offered.map_err(|error| lacks(error.to_string()))?.iter().filter(allowed) {
                // SAFETY: as above.
                match unsafe { compile(handle, convolution.pass, &descriptors, solution.solution_id) } {
                    Ok(()) => return Ok(*solution),
                    Err(error) => reason = error.to_string(),
                }
            }
            Err(lacks(reason))
        })?;
        Ok(Plan { convolution: *convolution, descriptors, solution, device })
    }
}

/// What MIOpen offers, best first. The handle must be alive.
unsafe fn solutions(
    handle: miopenHandle_t,
    pass: Pass,
    descriptors: &Descriptors,
) -> Result<Vec<miopenConvSolution_t>> {
    let (convolution, [x, w, y]) = descriptors.raw();
    let (mut found, mut count) = (vec![miopenConvSolution_t::default(); MAX_SOLUTIONS], 0);
    let (room, count_at, list) = (found.len(), &raw mut count, found.as_mut_ptr());
    // SAFETY: the descriptors are alive, and the list has the room that it says.
    unsafe {
        match pass {
            Pass::Forward => {
                call!(miopenConvolutionForwardGetSolution(handle, w, x, convolution, y, room, count_at, list))
            }
            Pass::BackwardData => {
                call!(miopenConvolutionBackwardDataGetSolution(handle, y, w, convolution, x, room, count_at, list))
            }
            Pass::BackwardFilter => {
                call!(miopenConvolutionBackwardWeightsGetSolution(handle, y, x, convolution, w, room, count_at, list))
            }
        }
    }?;
    found.truncate(count);
    Ok(found)
}

/// The handle must be alive.
unsafe fn compile(handle: miopenHandle_t, pass: Pass, descriptors: &Descriptors, id: u64) -> Result<()> {
    let (convolution, [x, w, y]) = descriptors.raw();
    // SAFETY: the descriptors are alive.
    unsafe {
        match pass {
            Pass::Forward => call!(miopenConvolutionForwardCompileSolution(handle, w, x, convolution, y, id)),
            Pass::BackwardData => call!(miopenConvolutionBackwardDataCompileSolution(handle, y, w, convolution, x, id)),
            Pass::BackwardFilter => {
                call!(miopenConvolutionBackwardWeightsCompileSolution(handle, y, x, convolution, w, id))
            }
        }
    }
}
