[
    variant("generic", "generic.h", ""),
    variant("decode", "decode.h", "").for_types("CACHE", FLOATS).on(CUDA_AND_AMD),
    variant("prefill", "prefill.h", "").for_types("CACHE", HALVES).on(TENSOR_CORES),
]
