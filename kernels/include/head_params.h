// A tensor `[batch, tokens, heads, dim]`, or a cache of such tokens.

// Elements between neighbouring sequences, tokens and heads.
typedef struct {
    u64 batch, token, head;
} HeadStrides;
