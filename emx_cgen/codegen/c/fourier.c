/* The Fourier transform of any length, in Stockham's order. Complex numbers are pairs of doubles. */

/* Joins `radix` transforms of length `done` into one, for each of the `rest` interleaved sequences. */
static void emx_fft_pass(ptrdiff_t done, ptrdiff_t radix, ptrdiff_t rest, const double *roots, const double *from, double *to)
{
    const ptrdiff_t length = done * radix * rest;
    for (ptrdiff_t k = 0; k < (done * radix); ++k) {
        const double *const terms = &from[2 * (k % done) * radix * rest];
        for (ptrdiff_t j = 0; j < rest; ++j) {
            double real = terms[2 * j];
            double imaginary = terms[(2 * j) + 1];
            ptrdiff_t turn = 0;
            for (ptrdiff_t r = 1; r < radix; ++r) {
                const double *const term = &terms[2 * ((r * rest) + j)];
                turn += k * rest;
                turn -= (turn >= length) ? length : 0;
                real += (term[0] * roots[2 * turn]) - (term[1] * roots[(2 * turn) + 1]);
                imaginary += (term[0] * roots[(2 * turn) + 1]) + (term[1] * roots[2 * turn]);
            }
            to[2 * ((k * rest) + j)] = real;
            to[(2 * ((k * rest) + j)) + 1] = imaginary;
        }
    }
}

/* The same for a radix of 2, where two results share one product. */
static void emx_fft_butterflies(ptrdiff_t done, ptrdiff_t rest, const double *roots, const double *from, double *to)
{
    for (ptrdiff_t k = 0; k < done; ++k) {
        const double *const root = &roots[2 * k * rest];
        for (ptrdiff_t j = 0; j < rest; ++j) {
            const double *const even = &from[2 * ((2 * k * rest) + j)];
            const double *const odd = &even[2 * rest];
            const double real = (odd[0] * root[0]) - (odd[1] * root[1]);
            const double imaginary = (odd[0] * root[1]) + (odd[1] * root[0]);
            double *const low = &to[2 * ((k * rest) + j)];
            double *const high = &low[2 * done * rest];
            low[0] = even[0] + real;
            low[1] = even[1] + imaginary;
            high[0] = even[0] - real;
            high[1] = even[1] - imaginary;
        }
    }
}

/* Transforms `data` in place, in steps proportional to the length times the sum of its prime factors. */
static void emx_fft(ptrdiff_t length, const double *roots, double *data, double *spare)
{
    double *from = data;
    double *to = spare;
    ptrdiff_t radix = 2;
    for (ptrdiff_t done = 1; done < length; done *= radix) {
        double *const result = to;
        while (((length / done) % radix) != 0) {
            ++radix;
        }
        if (radix == 2) {
            emx_fft_butterflies(done, length / done / 2, roots, from, to);
        } else {
            emx_fft_pass(done, radix, length / done / radix, roots, from, to);
        }
        to = from;
        from = result;
    }
    if (from != data) {
        memcpy(data, from, 2u * (size_t)length * sizeof(double));
    }
}
