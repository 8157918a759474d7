/* The inner loops of kernels/integer_dots.py. No sum overflows, and C compilers vectorise each along its depth. */

//: emx_dots_4x2 int16: EMX_EXPANDED EMX_NO_UNROLL EMX_LANE_LOOP EMX_UNROLL
/* The sums of four windows with each column of weights, two columns at a time. */
EMX_EXPANDED void emx_dots_4x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t row_length,
        ptrdiff_t depth, ptrdiff_t columns)
{
    EMX_NO_UNROLL
    for (ptrdiff_t column = 0; column < columns; column += 2) {
        const int8_t *const w = &weights[column * depth];
        int32_t s[4][2] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}};
        EMX_LANE_LOOP
        for (ptrdiff_t k = 0; k < depth; ++k) {
            const int16_t first = w[k];
            const int16_t second = w[depth + k];
            EMX_UNROLL
            for (ptrdiff_t row = 0; row < 4; ++row) {
                s[row][0] += (int32_t)windows[(row * row_length) + k] * first;
                s[row][1] += (int32_t)windows[(row * row_length) + k] * second;
            }
        }
        EMX_UNROLL
        for (ptrdiff_t row = 0; row < 4; ++row) {
            sums[(row * columns) + column] = s[row][0];
            sums[(row * columns) + column + 1] = s[row][1];
        }
    }
}

//: emx_dots_1x4 int16: EMX_EXPANDED EMX_NO_UNROLL EMX_LANE_LOOP EMX_UNROLL emx_store_sums
/* One window, as in a dense layer, with four columns at a time. */
EMX_EXPANDED void emx_dots_1x4(int32_t *sums, const int16_t *window, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t columns)
{
    EMX_NO_UNROLL
    for (ptrdiff_t column = 0; column < columns; column += 4) {
        int32_t s[4] = {0, 0, 0, 0};
        EMX_LANE_LOOP
        for (ptrdiff_t k = 0; k < depth; ++k) {
            EMX_UNROLL
            for (ptrdiff_t i = 0; i < 4; ++i) {
                const int16_t weight = weights[((column + i) * depth) + k];
                s[i] += (int32_t)window[k] * weight;
            }
        }
        emx_store_sums(&sums[column], s, 4);
    }
}
