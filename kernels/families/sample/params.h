// Draws a token from each row of logits.

// The bins of a row's histogram, the digits of a round of the exact search, which also bound a row's parts, and the
// logits that a thread loads at a time.
#define SAMPLE_BINS 1024
#define SAMPLE_DIGITS 256
#define SAMPLE_ITEMS 8

// Each row is cut into `parts` of `part_len` logits. A shortlist has room for `capacity` tokens. `unit` is the weight of
// the likeliest token: a power of two, small enough that a whole row's weights fit 64 bits.
typedef struct {
    u64 rows, stride;
    gral_divisor parts;
    u32 vocabulary, part_len, capacity;
    float unit;
    gral_float_type type;
    u32 index_size;
    // Whether every row starts at a multiple of four elements in memory, and the greatest `top_k` that peaks serve.
    u32 has_quads, most_by_peaks;
} Sample;

// One row's. `top_k` is 0 if it keeps all.
typedef struct {
    float uniform, temperature, top_p, min_p;
    u32 top_k;
} Settings;

// Elements from one row's setting to the next, and the numbers that stand for tensors that are null.
typedef struct {
    u64 uniform_step, temperature_step, top_k_step, top_p_step, min_p_step;
    Settings numbers;
    gral_type top_k_type;
} SettingSources;

// The tokens of the bins from `first_bin` to before `end_bin` may or may not be kept, and there are `count` of them. Those of
// earlier bins pass `top_k` and `top_p`, and those of later ones do not.
typedef struct {
    u32 count, first_bin, end_bin;
} Shortlist;

typedef struct {
    float logit;
    u32 token;
} Candidate;

// `best` is the key of the part's greatest logit above the complement of its first token, and `lowest` is its least finite
// logit. The rest are the weights of its tokens that are not on the shortlist: all, those before it, and those of the
// latter that pass `min_p`.
typedef struct {
    u64 best, unlisted, likelier, kept;
    float lowest;
    u32 padding;
} Part;
