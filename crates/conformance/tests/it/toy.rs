//! A third party's backend with three ops on f32, into which one fault can be planted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use gral::backend::{
    Backend, Block, Call, Event, IndexSelectOp, Kernels, Memory, Op, Outcome, ReduceOp, Runtime, Stream, Tensor,
    UnaryOp,
};
use gral::{DType, Device, MemoryKind, Properties, Reduce, Result, Unary};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    WritesPastTheEnd,
    WritesBeforeTheStart,
    WritesItsInput,
    IgnoresStrides,
    SkipsTheTail,
    StopsAt65535,
    BitsVary,
    LastTieWins,
    ReadsPastTheEnd,
    HidesABadIndex,
    CutsIndicesTo32Bits,
    KeepsElevenBits,
    FlushesTinyValues,
    TakesNanForZero,
}

#[derive(Clone)]
struct Toy {
    fault: Fault,
    properties: Properties,
    calls: Arc<AtomicU32>,
}

pub fn device(fault: Fault) -> Result<Device> {
    let mut properties = Properties::default();
    (properties.memory_bytes, properties.max_allocation_bytes) = (1 << 30, 1 << 30);
    Device::from_backend(&Toy { fault, properties, calls: Arc::default() }, 0)
}

fn pointer<T>(memory: Memory) -> *mut T {
    std::ptr::with_exposed_provenance_mut(memory.address() as usize)
}

/// Where the element of a flat index lies, in elements.
fn offset(tensor: &Tensor, mut index: usize) -> usize {
    let step = |(size, stride): (&usize, &usize)| {
        let place = index % size;
        index /= size;
        place * stride
    };
    tensor.shape().iter().zip(tensor.strides()).rev().map(step).sum()
}

// SAFETY: its runtime keeps the contract, faults aside, and those stay inside the guard bytes that the suite allocates.
unsafe impl Backend for Toy {
    fn name(&self) -> &str {
        "toy"
    }

    fn contract_version(&self) -> u32 {
        1
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn open(&self, _index: usize) -> Result<Arc<dyn Runtime>> {
        Ok(Arc::new(self.clone()))
    }
}

#[derive(Clone)]
#[repr(align(256))]
struct Line(#[expect(dead_code, reason = "it is reached through addresses")] [u8; 256]);

// SAFETY: each allocation is a zeroed, aligned box of its own.
unsafe impl Runtime for Toy {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, _kind: MemoryKind, bytes: usize) -> Result<Block> {
        let start = Box::into_raw(vec![Line([0; 256]); bytes / 256].into_boxed_slice()).cast::<u8>();
        Ok(Block::new(start.expose_provenance() as u64, std::ptr::NonNull::new(start)))
    }

    unsafe fn free(&self, _kind: MemoryKind, bytes: usize, block: Block) {
        let start = pointer::<Line>(Memory { handle: block.handle, offset: 0 });
        // SAFETY: this is the box that `allocate` made.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, bytes / 256)) });
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.clone()))
    }
}

struct Moment(Instant);

// SAFETY: all work is done before the call that queues it returns.
unsafe impl Event for Moment {
    fn is_done(&self) -> Result<bool> {
        Ok(true)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        Ok((start as &dyn std::any::Any).downcast_ref::<Self>().map_or(Duration::ZERO, |start| self.0 - start.0))
    }
}

// SAFETY: all work is done before the call that queues it returns.
unsafe impl Stream for Toy {
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, _timed: bool) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(Moment(Instant::now())))
    }

    fn wait(&self, _event: &dyn Event) -> Result<()> {
        Ok(())
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.write_async(to, from.as_ptr(), from.len()) }
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { from.copy_to(pointer(to), bytes) };
        Ok(())
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { to.copy_from(pointer(from), bytes) };
        Ok(())
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        unsafe { self.write_async(to, pointer(from), bytes) }
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { pointer::<u8>(to).write_bytes(value, bytes) };
        Ok(())
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(self)
    }
}

// SAFETY: as for `Backend`.
unsafe impl Kernels for Toy {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        // SAFETY: the caller vouches for the op, and each arm has the types that its method reads.
        unsafe {
            match op {
                Op::Unary(op) if op.x.dtype == DType::F32 && op.function == Unary::Tanh => self.map(op, f32::tanh),
                Op::Unary(op) if op.x.dtype == DType::F32 && op.function == Unary::Abs => self.map(op, f32::abs),
                Op::Reduce(op) if (op.function, op.x.dtype, op.y.dtype) == (Reduce::ArgMax, DType::F32, DType::I64) => {
                    self.argmax(op)
                }
                Op::IndexSelect(op) if (op.x.dtype, op.indices.dtype) == (DType::F32, DType::I64) => {
                    self.select(op, call)
                }
                _ => return Ok(Outcome::Declined),
            }
        }
        Ok(Outcome::Done)
    }
}

impl Toy {
    unsafe fn map(&self, UnaryOp { x, y, .. }: &UnaryOp, function: fn(f32) -> f32) {
        let (from, to) = (pointer::<f32>(x.memory), pointer::<f32>(y.memory));
        let length = match self.fault {
            Fault::SkipsTheTail => y.len() / 4 * 4,
            Fault::StopsAt65535 => y.len().min(65_535),
            _ => y.len(),
        };
        let wobble = u32::from(self.fault == Fault::BitsVary) & self.calls.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the offsets are the tensors' own, or at most one element into the guards.
        unsafe {
            for index in 0..length {
                let value = match (self.fault, function(*from.add(offset(x, index)))) {
                    (Fault::KeepsElevenBits, value) => f32::from_bits(value.to_bits() & !0x1FFF),
                    (Fault::FlushesTinyValues, value) if value.abs() < 1e-10 => 0.0,
                    (Fault::TakesNanForZero, value) if value.is_nan() => 0.0,
                    (_, value) => f32::from_bits(value.to_bits() ^ wobble),
                };
                *to.add(if self.fault == Fault::IgnoresStrides { index } else { offset(y, index) }) = value;
            }
            match self.fault {
                Fault::WritesPastTheEnd => *to.add(offset(y, length - 1) + 1) = 0.0,
                Fault::WritesBeforeTheStart => *to.sub(1) = 0.0,
                Fault::WritesItsInput => *from = 7.0,
                _ => {}
            }
        }
    }

    unsafe fn argmax(&self, ReduceOp { axis, x, y, .. }: &ReduceOp) {
        let length = axis.len + usize::from(self.fault == Fault::ReadsPastTheEnd && y.len() == 1);
        for slice in 0..y.len() {
            let place = |i: usize| (slice / axis.inner * axis.len + i) * axis.inner + slice % axis.inner;
            // SAFETY: the place is in `x`, or one element into its guard.
            let value = |i| unsafe { *pointer::<f32>(x.memory).add(place(i)) };
            let beats = |next: f32, best: f32| {
                !best.is_nan() && (next.is_nan() || next > best || next == best && self.fault == Fault::LastTieWins)
            };
            let best = (1..length).fold(0, |best, next| if beats(value(next), value(best)) { next } else { best });
            // SAFETY: `y` is contiguous, with an element for each slice.
            unsafe { *pointer::<i64>(y.memory).add(slice) = best as i64 };
        }
    }

    unsafe fn select(&self, IndexSelectOp { axis, x, indices, y, .. }: &IndexSelectOp, call: &Call<'_>) {
        for i in 0..y.len() {
            let (outer, slice) = (i / axis.inner / indices.len(), i / axis.inner % indices.len());
            // SAFETY: all three tensors are contiguous, and the index is checked.
            unsafe {
                let index = *pointer::<i64>(indices.memory).add(slice);
                let index =
                    if self.fault == Fault::CutsIndicesTo32Bits { index as u32 as usize } else { index as usize };
                *pointer::<f32>(y.memory).add(i) = if index < axis.len {
                    *pointer::<f32>(x.memory).add((outer * axis.len + index) * axis.inner + i % axis.inner)
                } else {
                    *pointer::<u32>(call.fault()) = u32::from(self.fault != Fault::HidesABadIndex);
                    0.0
                };
            }
        }
    }
}
