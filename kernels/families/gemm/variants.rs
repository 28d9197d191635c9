[
    variant("generic", "generic.h", ""),
    variant("steps", "finish.h quantize_fp8.h", ""),
]
