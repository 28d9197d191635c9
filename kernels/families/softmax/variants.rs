[
    variant("aligned", "tiled.h", "ONE_TILE=1 VALUES=16/32/32").for_types("TYPE", FLOATS),
    // Rows of any length, such as the scores of an odd count of keys, or a vocabulary on a card with no clusters.
    variant("unaligned", "tiled.h", "UNALIGNED=1 VALUES=32").for_types("TYPE", FLOATS),
    variant("generic", "tiled.h", "VALUES=32"),
    variant("columns", "tiled.h", "COLUMNS=1 VALUES=32 MAX_GROUP=256 RESIDENT=4"),
    variant("staged", "staged.h", ""),
    variant("cluster", "cluster.h", "UNALIGNED=1 VALUES=16 MAX_GROUP=256 RESIDENT=4")
        .for_types("TYPE", FLOATS)
        .on(&[CudaFrom(90)]),
    variant("backward_aligned", "backward.h", "VALUES=16").for_types("TYPE", FLOATS),
    variant("backward_generic", "backward.h", "VALUES=16"),
    variant("backward_columns", "backward.h", "COLUMNS=1 VALUES=16 MAX_GROUP=256 RESIDENT=4"),
    variant("loss_unaligned", "loss_tiled.h", "UNALIGNED=1 VALUES=16/24/24").for_types("TYPE", FLOATS),
    variant("loss_generic", "loss_tiled.h", "VALUES=16"),
    variant("loss_cluster", "loss_cluster.h", "UNALIGNED=1 VALUES=16 MAX_GROUP=256 RESIDENT=4")
        .for_types("TYPE", FLOATS)
        .on(&[CudaFrom(90)]),
]
