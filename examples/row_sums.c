#include <stddef.h>

void row_sums(const float *src, float *dst, size_t rows, size_t length) {
    for (size_t row = 0; row < rows; row++) {
        float total = 0;
        for (size_t i = 0; i < length; i++) total += src[row * length + i];
        dst[row] = total;
    }
}
