// Where the items of an elementwise op lie in each of its operands. Operand 0 is the output.

#define OPERANDS 4
// The most axes that the strided kernels take, and those with wide accesses.
#define ANY_RANK 8
#define WIDE_RANK 4

typedef struct {
    u32 len, multiplier, shift;
    u32 strides[OPERANDS];
} LayoutAxis;

// The fastest axis is first.
typedef struct {
    u32 count, rank;
    LayoutAxis axes[ANY_RANK];
} Layout;

typedef struct {
    u32 count, rank;
    LayoutAxis axes[WIDE_RANK];
} WideLayout;
