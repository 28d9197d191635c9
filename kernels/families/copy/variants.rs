[
    variant("quads", "quads.h", ""),
    variant("strided", "strided.h", ""),
    variant("transpose", "transpose.h", ""),
]
