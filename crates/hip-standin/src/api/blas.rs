//! rocBLAS's strided product, by its definition: column-major, with a fourth matrix for the result. The real library's
//! kernels cannot run here, so this is what shows that the arguments give the right numbers.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use gral_rocblas_sys::{rocblas_datatype as Type, rocblas_operation as Operation, rocblas_status as Status};
use half::{bf16, f16};

use super::call;
use super::handles::Library;
use crate::machine::Handle;
use crate::machine::queue::Work;

const SUCCESS: Status = Status::rocblas_status_success;

#[unsafe(no_mangle)]
extern "C" fn rocblas_set_stream(handle: &mut Library, stream: Handle) -> Status {
    handle.stream = stream;
    SUCCESS
}

macro_rules! settings_that_change_no_number {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            SUCCESS
        }
    )*};
}

settings_that_change_no_number! {
    rocblas_set_workspace rocblas_set_math_mode rocblas_set_pointer_mode rocblas_set_atomics_mode
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_get_version_string(out: &mut c_char, _room: usize) -> Status {
    *out = 0;
    SUCCESS
}

#[derive(Clone, Copy)]
struct Matrix {
    address: usize,
    data_type: Type,
    /// Elements from one row to the next, one column to the next, and one matrix to the next.
    steps: [usize; 3],
}

impl Matrix {
    fn new(pointer: *mut c_void, data_type: Type, operation: Operation, leading: i32, stride: i64) -> Self {
        let (leading, stride) = (leading as usize, stride as usize);
        let steps =
            if operation == Operation::rocblas_operation_none { [1, leading, stride] } else { [leading, 1, stride] };
        Self { address: pointer as usize, data_type, steps }
    }

    fn element_bytes(&self) -> usize {
        if self.data_type == Type::rocblas_datatype_f32_r { 4 } else { 2 }
    }

    fn at(&self, index: [usize; 3]) -> usize {
        self.address
            + self.element_bytes() * index.iter().zip(self.steps).map(|(index, step)| index * step).sum::<usize>()
    }

    /// The element must be in live memory.
    unsafe fn get(&self, index: [usize; 3]) -> f32 {
        // SAFETY: by the caller's word.
        unsafe {
            match self.data_type {
                Type::rocblas_datatype_f16_r => (self.at(index) as *const f16).read().to_f32(),
                Type::rocblas_datatype_bf16_r => (self.at(index) as *const bf16).read().to_f32(),
                _ => (self.at(index) as *const f32).read(),
            }
        }
    }

    /// The element must be in live memory.
    unsafe fn set(&self, index: [usize; 3], value: f32) {
        // SAFETY: by the caller's word.
        unsafe {
            match self.data_type {
                Type::rocblas_datatype_f16_r => (self.at(index) as *mut f16).write(f16::from_f32(value)),
                Type::rocblas_datatype_bf16_r => (self.at(index) as *mut bf16).write(bf16::from_f32(value)),
                _ => (self.at(index) as *mut f32).write(value),
            }
        }
    }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
extern "C" fn rocblas_gemm_strided_batched_ex(
    handle: &Library, a_operation: Operation, b_operation: Operation, m: i32, n: i32, k: i32,
    &alpha: &f32,
    a: *mut c_void, a_type: Type, a_leading: i32, a_stride: i64,
    b: *mut c_void, b_type: Type, b_leading: i32, b_stride: i64,
    &beta: &f32,
    c: *mut c_void, c_type: Type, c_leading: i32, c_stride: i64,
    d: *mut c_void, d_type: Type, d_leading: i32, d_stride: i64,
    batch: i32,
) -> Status {
    let matrices = [
        Matrix::new(a, a_type, a_operation, a_leading, a_stride),
        Matrix::new(b, b_type, b_operation, b_leading, b_stride),
        Matrix::new(c, c_type, Operation::rocblas_operation_none, c_leading, c_stride),
        Matrix::new(d, d_type, Operation::rocblas_operation_none, d_leading, d_stride),
    ];
    multiply(handle, matrices, [m, n, k, batch].map(|size| size as usize), alpha, beta)
}

fn multiply(
    handle: &Library,
    [a, b, c, d]: [Matrix; 4],
    [m, n, k, batch]: [usize; 4],
    alpha: f32,
    beta: f32,
) -> Status {
    let work = move || {
        for (item, column, row) in (0..batch * n * m).map(|at| (at / (n * m), at / m % n, at % m)) {
            // SAFETY: the matrices were checked, and memory is freed only after all work has run.
            unsafe {
                let sum: f64 =
                    (0..k).map(|i| f64::from(a.get([row, i, item])) * f64::from(b.get([i, column, item]))).sum();
                let old = if beta == 0.0 { 0.0 } else { beta * c.get([row, column, item]) };
                d.set([row, column, item], alpha * sum as f32 + old);
            }
        }
    };
    let status = call("rocblas_gemm_strided_batched_ex", |machine| {
        for (matrix, rows, columns) in [(a, m, k), (b, k, n), (c, m, n), (d, m, n)] {
            if rows * columns * batch > 0 {
                let end = matrix.at([rows - 1, columns - 1, batch - 1]) + matrix.element_bytes();
                machine.check_range(matrix.address, end - matrix.address, false)?;
            }
        }
        machine.submit(handle.stream, Work::Library(std::ptr::from_ref(handle).addr(), Arc::new(work)))
    });
    if status.0 == 0 { SUCCESS } else { Status::rocblas_status_internal_error }
}
