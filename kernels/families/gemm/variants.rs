[
    variant("generic", "generic.h", ""),
    variant("steps", "finish.h quantize_fp8.h", ""),
    variant("mma", "mma.h", "").for_types("FACTORS", &["f16", "bf16", "f8e4m3"]).on(TENSOR_CORES),
    variant("wgmma", "wgmma.h", "").for_types("FACTORS", &["f16", "bf16", "f8e4m3"]).on(&[CudaExactly(90)]),
]
