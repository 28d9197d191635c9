[
    variant("aligned", "floats.h", "VALUES=16/32/32").for_types("TYPE", FLOATS),
    // The argmax over an odd vocabulary, such as GPT-2's. Single f32 values are fast enough.
    variant("unaligned", "floats.h", "UNALIGNED=1 VALUES=32").for_types("TYPE", HALVES),
    variant("generic", "floats.h", "VALUES=32"),
    variant("columns", "floats.h", "COLUMNS=1 VALUES=32 MAX_GROUP=256 RESIDENT=4"),
    variant("integers", "integers.h", "COLUMNS=1 VALUES=8 MAX_GROUP=256 RESIDENT=4"),
    variant("staged", "staged.h", ""),
]
