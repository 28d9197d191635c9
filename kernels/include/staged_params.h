// How a launch stages short slices in shared memory. staged_blocks.h and staged_slices.h explain the terms.

#define STAGED_GROUP 128
// The chunks of a block that each thread moves.
#define STAGED_CHUNKS 8

// How blocks move: by elements, by the chunks of each run, or by chunks that take no notice of runs, which lie end to
// end in the tensors and in shared memory. A flat block may have an unaligned head and tail, of which the group's first
// threads take one element each.
typedef enum { ELEMENTS, RUNS, FLAT } Moves;

typedef struct {
    // `slices` is the rows, or the columns at one outer place.
    u64 outer, slices;
    gral_divisor blocks;
    u32 len, block_slices, is_columns;
    gral_float_type type;
    // A run's bytes, 2^31 over that rounded up, and the bytes from one run to the next in shared memory.
    u32 run, reciprocal, pitch;
    Moves moves;
    // The logarithm of the threads that the group has for each slice, and the steps of a slice that each takes.
    u32 team_bits, share;
} Blocks;
