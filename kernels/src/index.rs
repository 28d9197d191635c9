//! Every module. After adding or changing one, run `cargo xtask build-kernels`.

use crate::{Module, SourceFile, Tier};

/// Each line is `CONSTANT "name": tier [files] {defines} [architectures] => [kernels];`.
macro_rules! modules {
    ($($constant:ident $name:literal: $tier:ident [$($path:literal),+] {$($define:ident = $value:tt),*}
        [$($architecture:literal),+] => [$($kernel:ident),+];)+) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Id { $($constant),+ }

        $(#[doc = concat!("The module `", $name, "`.")]
        pub static $constant: Module = Module {
            id: Id::$constant as usize,
            name: $name,
            tier: Tier::$tier,
            files: &[$(SourceFile { path: $path, text: include_str!(concat!("../", $path)) }),+],
            defines: &[$((stringify!($define), stringify!($value))),*],
            architectures: &[$($architecture),+],
            kernels: &[$(stringify!($kernel)),+],
        };)+

        /// Every module, each at the place of its [`Module::id`].
        pub static MODULES: &[&Module] = &[$(&$constant),+];
    };
}

// Every module lists 90, where `GRAL_START()` waits for the launch before it.
modules! {
    // The memory-bound families.
    MAP_F32 "map_f32": Portable ["portable/basics.h", "portable/layout.h", "portable/functions.h", "portable/map_chunks.h"] {TYPE = GRAL_F32, WIDTH = 4, CHUNKS = 2, RANK = 4, RESIDENT = 8} [75, 90] => [map_chunks];
    MAP_F16 "map_f16": Portable ["portable/basics.h", "portable/layout.h", "portable/functions.h", "portable/map_chunks.h"] {TYPE = GRAL_F16, WIDTH = 8, CHUNKS = 2, RANK = 4, RESIDENT = 6} [75, 90] => [map_chunks];
    MAP_BF16 "map_bf16": Portable ["portable/basics.h", "portable/layout.h", "portable/functions.h", "portable/map_chunks.h"] {TYPE = GRAL_BF16, WIDTH = 8, CHUNKS = 2, RANK = 4, RESIDENT = 5} [75, 90] => [map_chunks];
    MAP_GATHERED "map_gathered": Portable ["portable/basics.h", "portable/layout.h", "portable/functions.h", "portable/map_gathered.h"] {WIDTH = 8, CHUNKS = 2, RANK = 4} [75, 90] => [map_gathered];
    MAP_STRIDED "map_strided": Portable ["portable/basics.h", "portable/layout.h", "portable/functions.h", "portable/map_strided.h"] {WIDTH = 8, RANK = 8} [75, 90] => [map_strided];
    COPY_QUADS "copy_quads": Portable ["portable/basics.h", "portable/layout.h", "portable/convert.h", "portable/copy_quads.h"] {QUADS = 2, RANK = 4} [75, 90] => [copy_quads];
    COPY_STRIDED "copy_strided": Portable ["portable/basics.h", "portable/layout.h", "portable/convert.h", "portable/copy_strided.h"] {ITEMS = 8, RANK = 8} [75, 90] => [copy_strided];
    TRANSPOSE "transpose": Portable ["portable/basics.h", "portable/layout.h", "portable/convert.h", "portable/transpose.h"] {ITEM_BITS = 4, RANK = 8, RESIDENT = 4} [75, 90] => [transpose];
    GENERAL "general": Portable ["portable/basics.h", "portable/layout.h", "portable/general.h"] {ITEMS = 4, RANK = 8} [75, 90] => [general];
    REDUCE_F32 "reduce_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {TYPE = GRAL_F32, VALUES = 16} [75, 90] => [sum, extreme];
    REDUCE_F16 "reduce_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {TYPE = GRAL_F16, VALUES = 32} [75, 90] => [sum, extreme];
    REDUCE_BF16 "reduce_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {TYPE = GRAL_BF16, VALUES = 32} [75, 90] => [sum, extreme];
    REDUCE_EDGES_F16 "reduce_edges_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {EDGES = 1, TYPE = GRAL_F16, VALUES = 32} [75, 90] => [sum, extreme];
    REDUCE_EDGES_BF16 "reduce_edges_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {EDGES = 1, TYPE = GRAL_BF16, VALUES = 32} [75, 90] => [sum, extreme];
    REDUCE_ROWS "reduce_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {VALUES = 32} [75, 90] => [sum, extreme];
    REDUCE_COLUMNS "reduce_columns": Portable ["portable/basics.h", "portable/tile.h", "portable/candidates.h", "portable/reduce.h"] {COLUMNS = 1, VALUES = 32} [75, 90] => [sum, extreme];
    SOFTMAX_F32 "softmax_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {ONE_TILE = 1, TYPE = GRAL_F32, VALUES = 16} [75, 90] => [softmax];
    SOFTMAX_F16 "softmax_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {ONE_TILE = 1, TYPE = GRAL_F16, VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_BF16 "softmax_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {ONE_TILE = 1, TYPE = GRAL_BF16, VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_ANY_F32 "softmax_any_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {EDGES = 1, TYPE = GRAL_F32, VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_ANY_F16 "softmax_any_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {EDGES = 1, TYPE = GRAL_F16, VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_ANY_BF16 "softmax_any_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {EDGES = 1, TYPE = GRAL_BF16, VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_ROWS "softmax_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {VALUES = 32} [75, 90] => [softmax];
    SOFTMAX_COLUMNS "softmax_columns": Portable ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/softmax.h"] {COLUMNS = 1, VALUES = 32} [75, 90] => [softmax];
    NORM_LEAN_F32 "norm_lean_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, TYPE = GRAL_F32, VALUES = 16, MAX_GROUP = 640, RESIDENT = 2} [75, 90] => [normalize_rows];
    NORM_F32 "norm_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, TYPE = GRAL_F32, VALUES = 16} [75, 90] => [normalize_rows];
    NORM_F16 "norm_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, TYPE = GRAL_F16, VALUES = 32} [75, 90] => [normalize_rows];
    NORM_BF16 "norm_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, TYPE = GRAL_BF16, VALUES = 32} [75, 90] => [normalize_rows];
    NORM_EDGES_F32 "norm_edges_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_F32, VALUES = 16} [75, 90] => [normalize_rows];
    NORM_EDGES_F16 "norm_edges_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_F16, VALUES = 32, MAX_GROUP = 768} [75, 90] => [normalize_rows];
    NORM_EDGES_BF16 "norm_edges_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_BF16, VALUES = 32, MAX_GROUP = 768} [75, 90] => [normalize_rows];
    NORM_PAIRS_F32 "norm_pairs_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_pairs.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_F32, VALUES = 16, STACK = 2, MAX_GROUP = 896} [75, 90] => [normalize_rows];
    NORM_PAIRS_F16 "norm_pairs_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_pairs.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_F16, VALUES = 32, STACK = 2, MAX_GROUP = 896} [75, 90] => [normalize_rows];
    NORM_PAIRS_BF16 "norm_pairs_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_pairs.h"] {ONE_TILE = 1, EDGES = 2, TYPE = GRAL_BF16, VALUES = 32, STACK = 2, MAX_GROUP = 896} [75, 90] => [normalize_rows];
    NORM_LONG_F32 "norm_long_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {TYPE = GRAL_F32, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [75, 90] => [normalize_rows];
    NORM_ANY_F32 "norm_any_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {EDGES = 2, TYPE = GRAL_F32, VALUES = 16} [75, 90] => [normalize_rows];
    NORM_ANY_F16 "norm_any_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {EDGES = 2, TYPE = GRAL_F16, VALUES = 16} [75, 90] => [normalize_rows];
    NORM_ANY_BF16 "norm_any_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {EDGES = 2, TYPE = GRAL_BF16, VALUES = 16} [75, 90] => [normalize_rows];
    NORM_ROWS "norm_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm.h"] {VALUES = 16} [75, 90] => [normalize_rows];
    NORM_MEASURE_PLAIN_F32 "norm_measure_plain_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {PLAIN = 1, EDGES = 1, TYPE = GRAL_F32, VALUES = 16, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_PLAIN_F16 "norm_measure_plain_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {PLAIN = 1, EDGES = 1, TYPE = GRAL_F16, VALUES = 32, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_PLAIN_BF16 "norm_measure_plain_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {PLAIN = 1, EDGES = 1, TYPE = GRAL_BF16, VALUES = 32, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_F32 "norm_measure_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {EDGES = 1, TYPE = GRAL_F32, VALUES = 16, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_F16 "norm_measure_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {EDGES = 1, TYPE = GRAL_F16, VALUES = 32, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_BF16 "norm_measure_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {EDGES = 1, TYPE = GRAL_BF16, VALUES = 32, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_MEASURE_ROWS "norm_measure_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_measure.h"] {VALUES = 16, MAX_GROUP = 256} [75, 90] => [measure];
    NORM_CONCLUDE "norm_conclude": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_conclude.h"] {VALUES = 4, MAX_GROUP = 256} [75, 90] => [conclude];
    NORM_FINISH_PLAIN_F32 "norm_finish_plain_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {PLAIN = 1, EDGES = 2, TYPE = GRAL_F32, VALUES = 4, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_PLAIN_F16 "norm_finish_plain_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {PLAIN = 1, EDGES = 2, TYPE = GRAL_F16, VALUES = 8, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_PLAIN_BF16 "norm_finish_plain_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {PLAIN = 1, EDGES = 2, TYPE = GRAL_BF16, VALUES = 8, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_F32 "norm_finish_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {EDGES = 2, TYPE = GRAL_F32, VALUES = 4, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_F16 "norm_finish_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {EDGES = 2, TYPE = GRAL_F16, VALUES = 8, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_BF16 "norm_finish_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {EDGES = 2, TYPE = GRAL_BF16, VALUES = 8, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    NORM_FINISH_ROWS "norm_finish_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/norm_steps.h", "portable/norm_stacks.h", "portable/norm_finish.h"] {VALUES = 4, STACK = 4, MAX_GROUP = 256} [75, 90] => [finish];
    REDUCE_INTEGERS "reduce_integers": Portable ["portable/basics.h", "portable/tile.h", "portable/reduce_integers.h"] {COLUMNS = 1, VALUES = 8} [75, 90] => [reduce_integers];
    SOFTMAX_CLUSTER_F32 "softmax_cluster_f32": Cuda ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_softmax.h"] {EDGES = 1, TYPE = GRAL_F32, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [90] => [softmax];
    SOFTMAX_CLUSTER_F16 "softmax_cluster_f16": Cuda ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_softmax.h"] {EDGES = 1, TYPE = GRAL_F16, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [90] => [softmax];
    SOFTMAX_CLUSTER_BF16 "softmax_cluster_bf16": Cuda ["portable/basics.h", "portable/tile.h", "portable/mass.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_softmax.h"] {EDGES = 1, TYPE = GRAL_BF16, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [90] => [softmax];
    NORM_CLUSTER_F32 "norm_cluster_f32": Cuda ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_norm.h"] {EDGES = 2, TYPE = GRAL_F32, VALUES = 8, MAX_GROUP = 256, RESIDENT = 4} [90] => [normalize_rows];
    NORM_CLUSTER_F16 "norm_cluster_f16": Cuda ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_norm.h"] {EDGES = 2, TYPE = GRAL_F16, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [90] => [normalize_rows];
    NORM_CLUSTER_BF16 "norm_cluster_bf16": Cuda ["portable/basics.h", "portable/tile.h", "portable/moments.h", "portable/background.h", "tuned/cluster_rows.h", "tuned/cluster_norm.h"] {EDGES = 2, TYPE = GRAL_BF16, VALUES = 16, MAX_GROUP = 256, RESIDENT = 4} [90] => [normalize_rows];
    SHORT "short": Portable ["portable/basics.h", "portable/candidates.h", "portable/short_blocks.h", "portable/short_slices.h", "portable/short.h"] {GROUP = 128, CHUNKS = 8, ROW_BYTES = 2048, RESIDENT = 8, PLAIN_NORM = 1} [75, 90] => [softmax, normalize_rows, normalize_with_addend, fold];
    SHORT_WIDE "short_wide": Cuda ["portable/basics.h", "portable/candidates.h", "portable/short_blocks.h", "portable/short_slices.h", "portable/short.h"] {GROUP = 256, CHUNKS = 8, ROW_BYTES = 4000, RESIDENT = 4} [90] => [softmax, normalize_with_addend, fold];
    GEMV_F32 "gemv_f32": Portable ["portable/basics.h", "portable/tile.h", "portable/gemv.h"] {TYPE = GRAL_F32, VALUES = 8} [75, 90] => [gemv];
    GEMV_F16 "gemv_f16": Portable ["portable/basics.h", "portable/tile.h", "portable/gemv.h"] {TYPE = GRAL_F16, VALUES = 8} [75, 90] => [gemv];
    GEMV_BF16 "gemv_bf16": Portable ["portable/basics.h", "portable/tile.h", "portable/gemv.h"] {TYPE = GRAL_BF16, VALUES = 8} [75, 90] => [gemv];
    GEMV_ROWS "gemv_rows": Portable ["portable/basics.h", "portable/tile.h", "portable/gemv.h"] {VALUES = 8} [75, 90] => [gemv];
    SELECT_CHUNKS "select_chunks": Portable ["portable/basics.h", "portable/tile.h", "portable/select_rows.h"] {TYPE = GRAL_F32, VALUES = 16} [75, 90] => [select_rows];
    SELECT_LONG "select_long": Portable ["portable/basics.h", "portable/tile.h", "portable/select_rows.h"] {TYPE = GRAL_F32, VALUES = 4} [75, 90] => [select_rows];
    SELECT_SPANS "select_spans": Portable ["portable/basics.h", "portable/select_spans.h"] {GROUP = 128, BAND = 32, ITEMS = 16, INDICES = 4, RESIDENT = 12} [75, 90] => [select_spans];
    SELECT_TABLES "select_tables": Portable ["portable/basics.h", "portable/background.h", "portable/select_tables.h"] {MAX_GROUP = 640, BAND = 32, ITEMS = 8, RESIDENT = 2} [75, 90] => [select_tables];
    INDEXING "indexing": Portable ["portable/basics.h", "portable/indexing.h"] {ITEMS = 4} [75, 90] => [take_along, merge_runs, index_add];
    ROPE_QUADS "rope_quads": Portable ["portable/basics.h", "portable/positions.h", "portable/rope.h"] {RUN = 4} [75, 90] => [rope];
    ROPE "rope": Portable ["portable/basics.h", "portable/positions.h", "portable/rope.h"] {RUN = 1} [75, 90] => [rope];
    APPEND "append": Portable ["portable/basics.h", "portable/convert.h", "portable/positions.h", "portable/append.h"] {ITEMS = 8} [75, 90] => [find_slots, append];
    RANDOM "random": Portable ["portable/basics.h", "portable/random.h"] {} [75, 90] => [draw];

    // Matrix products and neural network primitives.
    CONTRACTION "contraction": Portable ["portable/basics.h", "portable/lanes.h", "portable/contraction.h"] {} [75, 90]
        => [contract_tiled, contract_direct, contract_finish];
    CONV_EPILOGUE "conv_epilogue": Tuned ["portable/conv_epilogue.h"] {} [75, 90] => [conv_epilogue];
    WINOGRAD "winograd": Portable ["portable/winograd.h"] {} [75, 90] => [winograd_input, winograd_filter, winograd_output];
    POOL "pool": Portable ["portable/basics.h", "portable/lanes.h", "portable/pool.h"] {} [75, 90] => [pool, pool_by_team, pool_backward];
    BATCH_NORM "batch_norm": Portable ["portable/basics.h", "portable/lanes.h", "portable/batch_norm.h"] {} [75, 90]
        => [batch_norm_apply, batch_norm_moments, batch_norm_join_moments, batch_norm_gradient_sums,
            batch_norm_join_gradients, batch_norm_input_gradient];

    // Quantized products and attention.
    QUANT "quant": Portable ["portable/quant_layout.h", "portable/quant.h"] {} [75, 90]
        => [dequantize, quant_prepare, quant_dot, quant_finish];
    MATVEC_F32 "matvec_f32": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = GRAL_F32} [75, 90] => [matvec_1, matvec_4];
    MATVEC_F16 "matvec_f16": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = GRAL_F16} [75, 90] => [matvec_1, matvec_4];
    MATVEC_BF16 "matvec_bf16": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = GRAL_BF16} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q8_0 "matvec_q8_0": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q8_0} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q8_0_F32 "matvec_q8_0_f32": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q8_0_F32} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q4_0 "matvec_q4_0": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q4_0} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q5_0 "matvec_q5_0": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q5_0} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q4_K "matvec_q4_k": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q4_K} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q5_K "matvec_q5_k": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q5_K} [75, 90] => [matvec_1, matvec_4];
    MATVEC_Q6_K "matvec_q6_k": Tuned ["portable/quant_layout.h", "tuned/product.h", "tuned/matvec.h"] {FORMAT = QUANT_Q6_K} [75, 90] => [matvec_1, matvec_4];
    UNITS_F16 "units_f16": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = GRAL_F16} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_BF16 "units_bf16": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = GRAL_BF16} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q8_0 "units_q8_0": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q8_0} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q8_0_F32 "units_q8_0_f32": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q8_0_F32} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q4_0 "units_q4_0": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q4_0} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q5_0 "units_q5_0": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q5_0} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q4_K "units_q4_k": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q4_K} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q5_K "units_q5_k": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q5_K} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    UNITS_Q6_K "units_q6_k": Cuda ["portable/quant_layout.h", "tuned/product.h", "tuned/matrix_units.h", "tuned/unit_tokens.h", "tuned/unit_weights.h", "tuned/matmul_thin.h", "tuned/matmul_wide.h"] {FORMAT = QUANT_Q6_K} [80, 90] => [stage, thin_8, thin_16, thin_32, wide];
    ATTENTION "attention": Portable ["portable/attention_layout.h", "portable/attention.h"] {} [75, 90] => [attention];
    ATTENTION_SPLIT_F32 "attention_split_f32": Tuned ["portable/attention_layout.h", "tuned/attention_split.h"] {CACHE = GRAL_F32} [75, 90] => [attention_split];
    ATTENTION_SPLIT_F16 "attention_split_f16": Tuned ["portable/attention_layout.h", "tuned/attention_split.h"] {CACHE = GRAL_F16} [75, 90] => [attention_split];
    ATTENTION_SPLIT_BF16 "attention_split_bf16": Tuned ["portable/attention_layout.h", "tuned/attention_split.h"] {CACHE = GRAL_BF16} [75, 90] => [attention_split];
    ATTENTION_TILED_F16 "attention_tiled_f16": Cuda ["portable/attention_layout.h", "tuned/matrix_units.h", "tuned/attention_tiled.h"] {CACHE = GRAL_F16} [80, 90] => [attention_64, attention_128];
    ATTENTION_TILED_BF16 "attention_tiled_bf16": Cuda ["portable/attention_layout.h", "tuned/matrix_units.h", "tuned/attention_tiled.h"] {CACHE = GRAL_BF16} [80, 90] => [attention_64, attention_128];
}
