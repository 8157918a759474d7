/* Windows, which hold a few rows of a tensor. */

//: emx_slide int16:
/* Drops the first `by` bytes, and moves the `kept` bytes after them to the front. */
static inline void emx_slide(void *window, ptrdiff_t by, ptrdiff_t kept)
{
    unsigned char *const bytes = window;
    (void)memmove(bytes, &bytes[by], (size_t)kept);
}
