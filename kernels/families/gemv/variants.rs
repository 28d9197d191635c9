[
    variant("aligned", "tiled.h", "VALUES=8").for_types("TYPE", FLOATS),
    variant("generic", "tiled.h", "VALUES=8"),
]
