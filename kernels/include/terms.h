// Terms of a sum of any type: floats as f32 if the module's FLOATS is 1, and integers as u64, which wraps, if it is 0.

#include "access.h"

// values[i] = data[offset] where `live`, else 0, and the store that matches. `offset` and `live` may use `i`.
#if FLOATS

typedef float Term;
#define TERM_TYPE GRAL_F32
#define LOAD_TERMS(count, values, data, type, offset, live)          \
    {                                                                \
        u32 bits[count];                                             \
        LOAD_EACH(count, bits, data, ((type) == GRAL_F32 ? 4 : 2), offset, live) \
        DECODE_EACH(count, values, bits, type)                       \
    }
#define STORE_TERMS(count, values, data, type, offset, live)         \
    {                                                                \
        u32 bits[count];                                             \
        ENCODE_EACH(count, bits, values, type)                       \
        STORE_EACH(count, bits, data, ((type) == GRAL_F32 ? 4 : 2), offset, live) \
    }

#else

typedef u64 Term;
#define TERM_TYPE GRAL_I64
#define LOAD_TERMS(count, values, data, type, offset, live) \
    { LOAD_EACH_WIDE(count, values, data, GRAL_SIZE(type), offset, live) }
#define STORE_TERMS(count, values, data, type, offset, live) \
    { STORE_EACH_WIDE(count, values, data, GRAL_SIZE(type), offset, live) }

#endif
