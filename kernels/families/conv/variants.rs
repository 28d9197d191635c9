[
    variant("epilogue", "epilogue.h", "").on(CUDA_AND_AMD),
    variant("winograd", "winograd.h", ""),
    variant("depthwise", "depthwise.h", "").for_types("TYPE", FLOATS),
]
