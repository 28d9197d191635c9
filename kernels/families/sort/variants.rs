[
    variant("narrow", "merge_sort.h", "WIDE=0"),
    // Keys or places of 64 bits.
    variant("wide", "merge_sort.h", "WIDE=1"),
]
