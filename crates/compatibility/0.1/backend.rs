//! A backend of contract version 1. It hands its work to the CPU's, and notes which ops it is given.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use gral::backend::{
    self, Backend, Blas, Block, Call, Dnn, Event, GemmOp, Kernels, Memory, Op, Outcome, Runtime, Stream,
};
use gral::{Device, MemoryKind, Properties, QuantFormat, Result};
use gral_conformance::{Status, Suite};
use gral_testing::{Test, tests};

const OPS: &str = "unary binary compare select copy fill dequantize_fp8 axpby activation activation_backward random
    reduce softmax norm rope append index_select take_along index_add gemm gemv dequantize quant_matmul
    attention append_attention conv conv_backward_data conv_backward_filter batch_norm
    batch_norm_training batch_norm_backward pool pool_backward";

static GIVEN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

pub fn tests() -> Vec<Test> {
    tests![it_conforms_and_is_given_the_ops_of_its_version_alone]
}

fn it_conforms_and_is_given_the_ops_of_its_version_alone() -> Result<()> {
    let device = Device::from_backend(&Relay(backend::find("cpu").expect("the cpu feature is on")), 0)?;
    Suite::builtin().max_cost(5_000).run(&device, |report| {
        assert_ne!(report.status, Status::Fail, "{}: {}", report.name, report.detail);
    })?;
    assert_eq!(*GIVEN.lock().unwrap(), OPS.split_whitespace().collect());
    Ok(())
}

struct Relay<T>(T);

// SAFETY: all that it makes is the CPU's.
unsafe impl Backend for Relay<Arc<dyn Backend>> {
    fn name(&self) -> &str {
        "relay"
    }

    fn contract_version(&self) -> u32 {
        1
    }

    fn device_count(&self) -> Result<usize> {
        self.0.device_count()
    }

    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>> {
        Ok(Arc::new(Relay(self.0.open(index)?)))
    }
}

// SAFETY: each method is the CPU's, under the same conditions.
unsafe impl Runtime for Relay<Arc<dyn Runtime>> {
    fn properties(&self) -> &Properties {
        self.0.properties()
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        self.0.allocate(kind, bytes).map(|block| Block::new(block.handle, block.host))
    }

    unsafe fn free(&self, kind: MemoryKind, bytes: usize, block: Block) {
        // SAFETY: by the caller's word.
        unsafe { self.0.free(kind, bytes, block) }
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Relay(self.0.stream()?)))
    }
}

// SAFETY: as above.
unsafe impl Stream for Relay<Box<dyn Stream>> {
    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn record(&self, timed: bool) -> Result<Arc<dyn Event>> {
        self.0.record(timed)
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        self.0.wait(event)
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.0.write(to, from) }
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.0.write_async(to, from, bytes) }
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.0.read_async(to, from, bytes) }
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.0.copy(to, from, bytes) }
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe { self.0.set(to, value, bytes) }
    }

    fn blas(&self) -> Option<&dyn Blas> {
        Some(self)
    }

    fn dnn(&self) -> Option<&dyn Dnn> {
        Some(self)
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(self)
    }
}

// SAFETY: as above.
unsafe impl Blas for Relay<Box<dyn Stream>> {
    unsafe fn gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome> {
        GIVEN.lock().unwrap().insert(Op::from(*op).name());
        // SAFETY: by the caller's word.
        self.0.blas().map_or(Ok(Outcome::Declined), |blas| unsafe { blas.gemm(op, call) })
    }
}

// SAFETY: as above.
unsafe impl Dnn for Relay<Box<dyn Stream>> {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        GIVEN.lock().unwrap().insert(op.name());
        // SAFETY: by the caller's word.
        self.0.dnn().map_or(Ok(Outcome::Declined), |dnn| unsafe { dnn.execute(op, call) })
    }
}

// SAFETY: as above.
unsafe impl Kernels for Relay<Box<dyn Stream>> {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        GIVEN.lock().unwrap().insert(op.name());
        // SAFETY: by the caller's word.
        unsafe { self.lender().execute(op, call) }
    }

    fn packed_row_bytes(&self, format: QuantFormat, cols: usize) -> usize {
        self.lender().packed_row_bytes(format, cols)
    }

    fn pack_row(&self, format: QuantFormat, row: &[u8], packed: &mut [u8]) {
        self.lender().pack_row(format, row, packed);
    }
}

impl Relay<Box<dyn Stream>> {
    fn lender(&self) -> &dyn Kernels {
        self.0.kernels().expect("the CPU has kernels")
    }
}
