[
    variant("generic", "generic.h", ""),
]
