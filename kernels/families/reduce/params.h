// Sums, extremes and their places.

typedef enum { SUM, EXTREME, PLACE_OF_EXTREME } FoldCode;

typedef struct {
    FoldCode code;
    gral_type y_type;
    // A sum is divided by it. An extreme is the greatest of the values times it.
    float factor;
} Fold;
