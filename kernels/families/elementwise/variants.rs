[
    variant("chunks", "chunks.h", "WIDTH=4/8/8 RESIDENT=8/6/5").for_types("TYPE", FLOATS),
    variant("gathered", "gathered.h", "WIDTH=8"),
    variant("strided", "strided.h", "WIDTH=MAP_ITEMS"),
    variant("integer", "integer.h", ""),
]
