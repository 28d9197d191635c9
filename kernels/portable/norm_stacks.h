// Kernels of a norm whose slice is a stack of STACK rows, so that a thread reads the weight and the bias once for all.
// The rows are `1 << period_bits` apart, which makes them start at the same place in a chunk.

typedef struct {
    u64 first;
    // Its rows, which are fewer at the end of a tensor.
    u32 height, period_bits;
} Stack;

GRAL_FN Stack find_stack(Part part, u64 rows, u32 period_bits) {
    Stack stack = {part.slice + (part.slice >> period_bits << period_bits) * (STACK - 1), 0, period_bits};
    if (part.is_real) stack.height = (u32)GRAL_MIN(((rows - 1 - stack.first) >> period_bits) + 1, (u64)STACK);
    return stack;
}

#define FOR_EACH_LEVEL for (u32 level = 0; level < STACK; level++)
#define FOR_EACH_ROW FOR_EACH_LEVEL if (level < stack.height)
#define ROW (stack.first + ((u64)level << stack.period_bits))
