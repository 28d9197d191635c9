// How a launch splits a tensor along an axis. tile.h explains the terms.

// The largest group of a kernel that defines no MAX_GROUP.
#define WIDEST_GROUP 1024

typedef struct {
    u64 count, len, segment_len;
    gral_divisor inner;
    // Of a group's number, whichever of the segment and the block of slices varies faster.
    gral_divisor faster;
    u32 segments;
    gral_type type;
    // The threads in a team, which is a power of two or the whole group, and 2^31 over that, rounded up.
    u32 width, reciprocal;
    // The logarithms of the teams in a group and of its threads, rounded up.
    u32 team_bits, group_bits;
    // Whether the last group takes the first part, to meet what an earlier launch left in the cache.
    u32 backwards;
    // Whether the launch writes what it reads, and that is more than the cache holds. See `load_chunk_hinted`.
    u32 evicts_last;
} Slices;

// An op that writes whole slices takes two launches if they are in several segments. The first leaves a record for each
// segment, and in the second every team merges those of its slice.
typedef enum { WHOLE, MEASURE, FINISH } Phase;
