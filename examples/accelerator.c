/* Gemm for shapes.onnx under --extern. The loops stand where a driver would start its hardware. */
#include "shapes.h"

int shapes_extern_Gemm(const float *a, const int32_t *a_shape, int a_rank,
        const float *b, const int32_t *b_shape, int b_rank,
        const float *bias, const int32_t *bias_shape, int bias_rank,
        float *y, const int32_t *y_shape, int y_rank,
        float alpha, float beta, int64_t transA, int64_t transB)
{
    const ptrdiff_t rows = y_shape[0];
    const ptrdiff_t columns = y_shape[1];
    const ptrdiff_t depth = a_shape[1];
    (void)a_rank, (void)b_shape, (void)b_rank, (void)y_rank; /* The compiler has checked these. */

    /* Refuse what this function was not written for. */
    if ((transA != 0) || (bias_rank != 1) || (bias_shape[0] != columns)) {
        return SHAPES_INVALID_VALUE;
    }
    for (ptrdiff_t row = 0; row < rows; ++row) {
        for (ptrdiff_t column = 0; column < columns; ++column) {
            float sum = 0.0f;
            for (ptrdiff_t k = 0; k < depth; ++k) {
                sum += a[row * depth + k] * b[(transB != 0) ? (column * depth + k) : (k * columns + column)];
            }
            y[row * columns + column] = alpha * sum + beta * bias[column];
        }
    }
    return SHAPES_OK;
}
