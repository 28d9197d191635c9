[
    variant("epilogue", "epilogue.h", "").on(CUDA_AND_AMD),
    variant("winograd", "winograd.h", ""),
]
