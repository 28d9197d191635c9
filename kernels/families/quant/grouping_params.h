// How the choices of an expert product are grouped, so that an expert's weights are read once for many tokens.

// The choices `order[first]` to `order[first + len - 1]`, which are all of one expert. Those of no expert that exists
// have tiles of their own, whose `expert` is the count of experts. A tile that is not in use is all zeros.
typedef struct {
    u32 expert, first, len, unused;
} ExpertTile;

#define GROUPING_GROUP 1024
// The most choices that a group puts in their places at once.
#define GROUPING_STEP 256
// The experts that are counted in one pass over the choices, and those whose counts one thread adds up.
#define GROUPING_WINDOW 1024
#define GROUPING_BLOCK 32
