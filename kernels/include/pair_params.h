// An index and its place among the indices, as the sort leaves them for the ops that write by index.
typedef struct {
    u64 index, entry;
} Pair;
