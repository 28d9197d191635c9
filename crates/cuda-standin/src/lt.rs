//! cuBLASLt, with products in f32 only and no activation, written as its manual defines them.

use std::ffi::c_void;
use std::sync::Arc;

use gral_cublas_sys::lt::{cublasLtMatmulDescAttributes_t as Attribute, cublasStatus_t, cudaDataType};

use crate::state::{State, Work, exports};

type Handle = *mut c_void;

const TYPE: u32 = 0;
const ROWS: u32 = 1;
const COLUMNS: u32 = 2;
const LEADING: u32 = 3;

unsafe fn set(state: &mut State, handle: Handle, kind: &str, name: u32, value: *const u8, bytes: usize) {
    let (handle, mut word) = (state.check(handle, kind), [0; 8]);
    word[..bytes].copy_from_slice(std::slice::from_raw_parts(value, bytes));
    state.set(handle, name, u64::from_le_bytes(word));
}

/// The work of d = alpha · a · b + beta · c + bias, where c is d.
fn product(state: &mut State, product: Handle, [alpha, beta]: [f32; 2], matrices: [(u64, Handle); 3]) -> Work {
    let product = state.check(product, "product");
    let layouts = matrices.map(|(_, layout)| state.check(layout, "layout"));
    let [turns_a, turns_b, bias] = [
        Attribute::CUBLASLT_MATMUL_DESC_TRANSA,
        Attribute::CUBLASLT_MATMUL_DESC_TRANSB,
        Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER,
    ]
    .map(|attribute| state.get(product, attribute.0));
    let turned = [turns_a != 0, turns_b != 0, false];
    let shape = |side: usize| if turned[side] { [COLUMNS, ROWS] } else { [ROWS, COLUMNS] };
    let shapes @ [[m, k], [_, n], _] = [0, 1, 2].map(|side| shape(side).map(|name| state.get(layouts[side], name)));
    if shapes != [[m, k], [k, n], [m, n]] {
        state.misuses.push(format!("{shapes:?} are no product"));
    }
    let (addresses, leading) = (matrices.map(|(address, _)| address), layouts.map(|layout| state.get(layout, LEADING)));
    let at = move |side: usize, row: u64, col: u64| {
        let (row, col) = if turned[side] { (col, row) } else { (row, col) };
        (addresses[side] + 4 * (row + col * leading[side])) as *mut f32
    };
    let run = move || unsafe {
        for (row, col) in (0..m * n).map(|index| (index / n, index % n)) {
            let sum: f32 = (0..k).map(|depth| *at(0, row, depth) * *at(1, depth, col)).sum();
            let bias = if bias == 0 { 0.0 } else { *((bias + 4 * row) as *const f32) };
            *at(2, row, col) = alpha * sum + bias + if beta == 0.0 { 0.0 } else { beta * *at(2, row, col) };
        }
    };
    Work::Run(addresses.into_iter().chain([bias]).collect(), Arc::new(run))
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    130_100
}

exports! {
    cublasStatus_t, state;
    fn cublasLtCreate(handle: *mut Handle) { *handle = state.create("cuBLASLt handle") }
    release cublasLtDestroy(handle: Handle) { state.release(handle, "cuBLASLt handle") }
    fn cublasLtMatmulDescCreate(product: *mut Handle) { *product = state.create("product") }
    release cublasLtMatmulDescDestroy(product: Handle) { state.release(product, "product") }
    fn cublasLtMatmulDescSetAttribute(product: Handle, name: u32, value: *const u8, bytes: usize) {
        set(state, product, "product", name, value, bytes)
    }
    fn cublasLtMatmulPreferenceCreate(preference: *mut Handle) { *preference = state.create("preference") }
    release cublasLtMatmulPreferenceDestroy(preference: Handle) { state.release(preference, "preference") }
    fn cublasLtMatmulPreferenceSetAttribute(preference: Handle, name: u32, value: *const u8, bytes: usize) {
        set(state, preference, "preference", name, value, bytes)
    }
    fn cublasLtMatrixLayoutCreate(layout: *mut Handle, data_type: u32, rows: u64, columns: u64, leading: u64) {
        *layout = state.create("layout");
        for (name, value) in [(TYPE, data_type.into()), (ROWS, rows), (COLUMNS, columns), (LEADING, leading)] {
            state.set((*layout).addr(), name, value);
        }
    }
    release cublasLtMatrixLayoutDestroy(layout: Handle) { state.release(layout, "layout") }
    fn cublasLtMatmulAlgoGetHeuristic(
        handle: Handle, _: Handle, a: Handle, _: Handle, _: Handle, _: Handle, preference: Handle, _: i32, _: u64,
        count: *mut i32
    ) {
        state.check(handle, "cuBLASLt handle");
        state.check(preference, "preference");
        *count = (state.get(a.addr(), TYPE) == cudaDataType::CUDA_R_32F.0.into()).into()
    }
    fn cublasLtMatmul(
        handle: Handle, description: Handle, alpha: *const f32, a: u64, a_layout: Handle, b: u64, b_layout: Handle,
        beta: *const f32, _: u64, _: Handle, d: u64, d_layout: Handle, _: u64, _: u64, _: usize, stream: Handle
    ) {
        state.check(handle, "cuBLASLt handle");
        let work = product(state, description, [*alpha, *beta], [(a, a_layout), (b, b_layout), (d, d_layout)]);
        state.queue(stream, work)
    }
}
