[
    variant("quads", "rope.h", "RUN=4"),
    variant("generic", "rope.h", "RUN=1"),
    variant("append", "append.h", ""),
]
