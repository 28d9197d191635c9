[
    variant("philox", "philox.h", ""),
]
