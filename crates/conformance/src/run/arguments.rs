//! A call's tensors on the device, and the views of them that an op takes.

use std::collections::BTreeMap;

use gral::{DType, Operand, QuantMatrix, Scalar, Stream, UntypedBuffer, View, ViewMut};

use super::Checked;
use crate::case::{Call, Malformed, Params, Placement};
use crate::format::Format;
use crate::tensor::Tensor;

pub(crate) struct Slot {
    pub buffer: UntypedBuffer,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub placement: Placement,
    pub written: bool,
}

impl Slot {
    pub fn view(&self) -> gral::Result<View<'_>> {
        self.buffer.view_strided(self.dtype, self.placement.offset, &self.shape, &self.placement.strides)
    }

    pub fn view_mut(&mut self) -> gral::Result<ViewMut<'_>> {
        self.buffer.view_strided_mut(self.dtype, self.placement.offset, &self.shape, &self.placement.strides)
    }
}

/// Whether an input holds the bytes of a [`QuantMatrix`], and so has no slot.
pub(crate) fn is_matrix(call: &Call, key: &str) -> bool {
    key == "w" && matches!(&*call.op, "dequantize" | "quant_matmul" | "expert_matmul")
}

#[derive(Default)]
pub(crate) struct Resident {
    pub slots: BTreeMap<String, Slot>,
    matrix: Option<QuantMatrix>,
}

impl Resident {
    /// Uploads the call's weight matrix, if it has one.
    pub fn upload_matrix(&mut self, stream: &Stream, call: &Call, inputs: &BTreeMap<String, Tensor>) -> Checked {
        let Some(w) = inputs.get("w").filter(|_| is_matrix(call, "w")) else { return Ok(()) };
        let format = Format::of(&call.params)?.id;
        let count: usize = if call.op == "expert_matmul" { call.params.get("count")? } else { 1 };
        let (rows, cols) = (count.saturating_mul(call.params.get("rows")?), call.params.get("cols")?);
        let matrix = if w.bytes.len() >= w.len() {
            stream.upload_matrix(format, [rows, cols], &w.bytes)?
        } else {
            // The stored rows repeat.
            let (row_bytes, stored) = (w.shape[1], w.bytes.len() / w.shape[1]);
            let parts = (0..rows).step_by(stored).map(|first| stored.min(rows - first));
            stream.upload_stacked(
                format,
                cols,
                &parts.map(|rows| (rows, &w.bytes[..rows * row_bytes])).collect::<Vec<_>>(),
            )?
        };
        self.matrix = Some(matrix);
        Ok(())
    }
}

/// Hands out each of a call's tensors once, so that one that the op ignored can be told.
pub(crate) struct Arguments<'a> {
    pub op: &'a str,
    pub params: &'a Params,
    inputs: BTreeMap<&'a str, Operand<'a>>,
    outputs: BTreeMap<&'a str, ViewMut<'a>>,
    matrix: Option<&'a QuantMatrix>,
}

impl<'a> Arguments<'a> {
    pub fn new(call: &'a Call, resident: &'a mut Resident) -> Checked<Self> {
        let mut inputs: BTreeMap<_, _> = call.in_place.values().map(|key| (&**key, Operand::InPlace)).collect();
        let mut outputs = BTreeMap::new();
        for (key, slot) in &mut resident.slots {
            if slot.written {
                outputs.insert(&**key, slot.view_mut()?);
            } else {
                inputs.insert(key, slot.view()?.into());
            }
        }
        Ok(Self { op: &call.op, params: &call.params, inputs, outputs, matrix: resident.matrix.as_ref() })
    }

    pub fn maybe_operand(&mut self, key: &str) -> Option<Operand<'a>> {
        self.inputs.remove(key)
    }

    /// An input, or else the number in the parameter of that name.
    pub fn operand(&mut self, key: &str) -> Checked<Operand<'a>> {
        match self.maybe_operand(key) {
            Some(operand) => Ok(operand),
            None if self.params.0.contains_key(key) => Ok(self.scalar(key)?.into()),
            None => Err(Malformed::missing(key).into()),
        }
    }

    pub fn maybe_view(&mut self, key: &str) -> Checked<Option<View<'a>>> {
        match self.maybe_operand(key) {
            Some(Operand::View(view)) => Ok(Some(view)),
            Some(_) => Err(Malformed(format!("`{key}` cannot be overwritten")).into()),
            None => Ok(None),
        }
    }

    pub fn view(&mut self, key: &str) -> Checked<View<'a>> {
        Ok(self.maybe_view(key)?.ok_or_else(|| Malformed::missing(key))?)
    }

    pub fn maybe_output(&mut self, key: &str) -> Option<ViewMut<'a>> {
        self.outputs.remove(key)
    }

    pub fn output(&mut self, key: &str) -> Checked<ViewMut<'a>> {
        Ok(self.maybe_output(key).ok_or_else(|| Malformed::missing(key))?)
    }

    pub fn matrix(&self) -> Checked<&'a QuantMatrix> {
        Ok(self.matrix.ok_or_else(|| Malformed::missing("w"))?)
    }

    pub fn scalar(&self, key: &str) -> Checked<Scalar> {
        Ok(self.params.get(key).map(Scalar::Int).or_else(|_| self.params.number(key).map(Scalar::Float))?)
    }

    pub fn finish(self) -> Checked {
        let unused = self.inputs.keys().chain(self.outputs.keys()).next();
        unused.map_or(Ok(()), |key| Err(Malformed(format!("the op has no tensor `{key}`")).into()))
    }
}
