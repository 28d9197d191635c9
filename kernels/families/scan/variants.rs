[
    variant("floats", "cumsum.h", "FLOATS=1"),
    variant("integers", "cumsum.h", "FLOATS=0"),
]
