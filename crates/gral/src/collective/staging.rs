//! Brings tensors to what the libraries take, which is contiguous memory, and mends what their arithmetic lacks.

use crate::backend::{Call, Collective, Communicator, CompareOp, Exchange, Input, Memory, SelectOp, Tensor};
use crate::{Compare, DType, Reduce, Result};

/// A checked operation. The fields are those of an [`Exchange`], but the tensors may have other strides and types.
pub(super) struct Transfer {
    pub collective: Collective,
    pub dtype: DType,
    pub count: usize,
    pub input: Option<Tensor>,
    pub output: Option<Tensor>,
}

/// Queues the transfers as one group. `places` has where their inputs and outputs now lie, in order.
///
/// # Safety
///
/// The transfers fit their tensors, and the call's stream may read the inputs and write the outputs.
pub(super) unsafe fn run(
    communicator: &dyn Communicator,
    call: &Call<'_>,
    transfers: &[Transfer],
    places: &[Memory],
) -> Result<()> {
    let mut places = places.iter();
    let (mut exchanges, mut copies, mut nans) = (Vec::new(), Vec::new(), Vec::new());
    for &Transfer { collective, dtype, count, input, output } in transfers {
        let [input, output] =
            [input, output].map(|tensor| Some(Tensor { memory: *tensor.and_then(|_| places.next())?, ..tensor? }));
        if count == 0 {
            continue;
        }
        let stand_in = |tensor: Tensor| match if tensor.dtype.is_storage() { tensor.dtype } else { dtype } {
            dtype if dtype == tensor.dtype && tensor.is_contiguous() => Ok(tensor),
            dtype => call.scratch_tensor(dtype, tensor.shape()),
        };
        let sent = input.map(stand_in).transpose()?;
        let received = if output == input { sent } else { output.map(stand_in).transpose()? };
        if let Some((input, sent)) = input.zip(sent).filter(|(input, sent)| input != sent) {
            // SAFETY: the stand-in is new, and has the input's shape.
            unsafe { call.copy(input, sent)? };
        }
        copies.extend(received.zip(output).filter(|(received, output)| received != output));
        let [from, to] = [sent, received].map(|tensor| tensor.map(|tensor| tensor.memory));
        exchanges.push(Exchange { collective, dtype, count, input: from, output: to });

        // The libraries' maximum and minimum skip a NaN, so the ranks also tell each other where they had one.
        let collective = match collective {
            Collective::AllReduce(Reduce::Max | Reduce::Min) => Collective::AllReduce(Reduce::Max),
            Collective::ReduceScatter(Reduce::Max | Reduce::Min) => Collective::ReduceScatter(Reduce::Max),
            _ => continue,
        };
        if let Some((x, y)) = sent.zip(received).filter(|_| dtype.is_float()) {
            let (own, condition) =
                (call.scratch_tensor(DType::U8, x.shape())?, call.scratch_tensor(DType::U8, y.shape())?);
            let x = Input::Tensor(x);
            // SAFETY: the shapes agree, and only scratch memory is written.
            unsafe { call.run(&mut CompareOp { function: Compare::Ne, a: x, b: x, y: own }.into())? };
            let (input, output) = (Some(own.memory), Some(condition.memory));
            exchanges.push(Exchange { collective, dtype: DType::U8, count, input, output });
            nans.push(SelectOp { condition, a: Input::Scalar(f32::NAN.into()), b: Input::Tensor(y), y });
        }
    }
    // SAFETY: the caller vouches for the tensors, and each of the others is scratch memory of the shape that it needs.
    unsafe {
        communicator.run(call.stream(), &exchanges)?;
        nans.into_iter().try_for_each(|select| call.run(&mut select.into()))?;
        copies.into_iter().try_for_each(|(received, output)| call.copy(received, output))
    }
}
