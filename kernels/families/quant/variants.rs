[
    variant("generic", "generic.h", "FEWER_FORMATS=1"),
    variant("every_format", "octets.h", ""),
    // No model's files have f32 scales, and tensor cores would round f32 weights.
    variant("matvec", "matvec.h", "").for_formats_but(&["q8_0_f32"]).on(CUDA_AND_AMD),
    variant("mma", "mma_thin.h mma_wide.h", "").for_formats_but(&["q8_0_f32", "f32"]).on(TENSOR_CORES),
]
