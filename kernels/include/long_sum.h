// A sum of so many terms that a plain f32 would drift: Kahan's method carries what each addition rounds away.

GRAL_FN void add_compensated(float* sum, float* lost, float value) {
    float term = value - *lost, next = *sum + term;
    // After an infinity the difference is NaN, which must not reach the sum.
    *lost = fabsf(next) < GRAL_INFINITY ? (next - *sum) - term : 0.0f;
    *sum = next;
}
