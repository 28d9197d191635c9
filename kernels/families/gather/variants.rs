[
    variant("rows", "long_runs.h", "TYPE=GRAL_F32 VALUES=16"),
    // Embeddings of 16 KiB and more, such as Llama's in f32.
    variant("long_rows", "long_runs.h", "TYPE=GRAL_F32 VALUES=4"),
    variant("spans", "short_runs.h", ""),
    variant("elements", "elements.h", ""),
    variant("add_floats", "add.h", "FLOATS=1"),
    variant("add_integers", "add.h", "FLOATS=0"),
]
