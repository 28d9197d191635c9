//! MIOpen's Find, which times its kernels and keeps the times for [`Handle::plan`].

use std::ffi::c_void;
use std::time::Duration;

use gral_hip::{Buffer, MemoryKind, Stream};

use crate::error::call;
use crate::handle::output;
use crate::plan::MAX_SOLUTIONS;
use crate::sys::{miopenConvAlgoPerf_t, miopenConvAlgorithm_t};
use crate::{Algorithm, Convolution, Handle, Pass, Plan, Result};

/// How the best kernel of one family did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The family.
    pub algorithm: Algorithm,
    /// The time of one run.
    pub time: Duration,
    /// The scratch memory that it needs.
    pub workspace_bytes: usize,
}

impl Handle {
    /// Times the kernels that `convolution` allows, and returns a plan of the fastest. Where they cannot be timed,
    /// as when memory is short or this thread is capturing, this is [`plan`](Self::plan).
    pub fn search(&mut self, convolution: &Convolution) -> Result<Plan> {
        let _ = self.find(convolution);
        self.plan(convolution)
    }

    /// The workspace with which [`find`](Self::find) can try every kernel.
    pub fn max_workspace_bytes(&mut self, convolution: &Convolution) -> Result<usize> {
        let descriptors = convolution.describe()?;
        let ((raw, [x, w, y]), mut bytes) = (descriptors.raw(), 0);
        // SAFETY: the descriptors are alive, and each call only stores an integer.
        self.enter(|handle| unsafe {
            match convolution.pass {
                Pass::Forward => call!(miopenConvolutionForwardGetWorkSpaceSize(handle, w, x, raw, y, &mut bytes)),
                Pass::BackwardData => {
                    call!(miopenConvolutionBackwardDataGetWorkSpaceSize(handle, y, w, raw, x, &mut bytes))
                }
                Pass::BackwardFilter => {
                    call!(miopenConvolutionBackwardWeightsGetWorkSpaceSize(handle, y, x, raw, w, &mut bytes))
                }
            }
        })?;
        Ok(bytes)
    }

    /// Times the kernels, and returns them fastest first. MIOpen keeps the times in the user's home folder, and does
    /// not time again what it has on record. Other work on the device blurs them.
    ///
    /// Find overwrites its output and waits for its stream. So it gets memory, a stream and a handle of its own, and
    /// fails during a capture as [`Handle::new`] does.
    pub fn find(&mut self, convolution: &Convolution) -> Result<Vec<Timing>> {
        let mut aside = Self::new(&Stream::new(self.stream().context())?)?;
        let (descriptors, bytes) = (convolution.describe()?, aside.max_workspace_bytes(convolution)?);
        let [x, w, y] = convolution.tensors()?.map(|tensor| tensor.elements() * convolution.float.size());
        let zeros = |bytes| Buffer::<u8>::new(self.stream().context(), MemoryKind::Device, bytes);
        let mut buffers = [zeros(x)?, zeros(w)?, zeros(y)?, zeros(bytes)?];
        let operands = buffers.each_mut().map(|buffer| {
            let len = buffer.len();
            output("scratch memory", buffer, len)
        });

        let (raw, [x_is, w_is, y_is]) = descriptors.raw();
        let (mut found, mut count) = (vec![miopenConvAlgoPerf_t::default(); MAX_SOLUTIONS], 0);
        let (room, count_at, list) = (found.len() as i32, &raw mut count, found.as_mut_ptr());
        // SAFETY: each buffer holds its tensor, and the list has the room that it says.
        #[rustfmt::skip]
        let find = |handle, [x, w, y, workspace]: [*mut c_void; 4]| unsafe {
            let workspace = if bytes == 0 { std::ptr::null_mut() } else { workspace };
            match convolution.pass {
                Pass::Forward => call!(miopenFindConvolutionForwardAlgorithm(
                    handle, x_is, x, w_is, w, raw, y_is, y, room, count_at, list, workspace, bytes, false,
                )),
                Pass::BackwardData => call!(miopenFindConvolutionBackwardDataAlgorithm(
                    handle, y_is, y, w_is, w, raw, x_is, x, room, count_at, list, workspace, bytes, false,
                )),
                Pass::BackwardFilter => call!(miopenFindConvolutionBackwardWeightsAlgorithm(
                    handle, y_is, y, x_is, x, raw, w_is, w, room, count_at, list, workspace, bytes, false,
                )),
            }
        };
        aside.queue(operands, find)?;
        Ok(found.iter().take(count as usize).map(timing).collect())
    }
}

fn timing(found: &miopenConvAlgoPerf_t) -> Timing {
    // SAFETY: the union's three enums are integers of one size, which number the families alike.
    let family = miopenConvAlgorithm_t(unsafe { found.__bindgen_anon_1.fwd_algo }.0);
    let time = Duration::try_from_secs_f32(found.time / 1e3).unwrap_or_default();
    Timing { algorithm: Algorithm::from_raw(family), time, workspace_bytes: found.memory }
}
