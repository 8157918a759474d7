/* Decoding images to 8-bit RGB: the common part, BMP and PNM. Alpha is dropped. */

//: emx_image:
/* A decoder reads only the size while `rgb` is NULL. */
typedef struct {
    const uint8_t *data;
    size_t size;
    size_t at;
    size_t height;
    size_t width;
    uint8_t *rgb;
} emx_image;

//: emx_image_sized: emx_image
/* Notes the size on the first pass. On the second, the buffer must have been made for it. */
static bool emx_image_sized(emx_image *image, uint64_t height, uint64_t width)
{
    if (image->rgb != NULL) {
        return (height == image->height) && (width == image->width);
    }
    image->height = (size_t)height;
    image->width = (size_t)width;
    return (height > 0u) && (width > 0u) && (height <= 0x100000u) && (width <= 0x100000u);
}

//: emx_image_read: emx_image
static size_t emx_image_read(emx_image *image, void *to, size_t wanted)
{
    const size_t left = image->size - image->at;
    const size_t count = (wanted < left) ? wanted : left;
    memcpy(to, &image->data[image->at], count);
    image->at += count;
    return count;
}

//: emx_image_seek: emx_image
static bool emx_image_seek(emx_image *image, uint64_t position)
{
    image->at = (position <= image->size) ? (size_t)position : image->size;
    return position <= image->size;
}

//: emx_image_level:
/* A sample of 0 to `most` as one of 0 to 255. */
static uint8_t emx_image_level(uint64_t sample, uint64_t most)
{
    return (uint8_t)((sample >= most) ? 255u : (((sample * 255u) + (most / 2u)) / most));
}

//: emx_bmp_field: emx_image
/* A little-endian field. Bytes past the end read as 0. */
static uint32_t emx_bmp_field(const emx_image *image, uint64_t offset, uint32_t bytes)
{
    uint32_t value = 0u;
    for (uint32_t i = 0u; (i < bytes) && ((offset + i) < image->size); ++i) {
        value |= (uint32_t)image->data[offset + i] << (8u * i);
    }
    return value;
}

//: emx_decode_bmp: emx_image emx_bmp_field emx_image_sized emx_image_level
static bool emx_decode_bmp(emx_image *image)
{
    const uint32_t header = emx_bmp_field(image, 14u, 4u);
    const bool old = header == 12u;
    const uint32_t signed_height = old ? emx_bmp_field(image, 20u, 2u) : emx_bmp_field(image, 22u, 4u);
    const bool top_down = (signed_height >> 31) != 0u;
    const uint64_t height = top_down ? (uint32_t)(0u - signed_height) : signed_height;
    const uint64_t width = emx_bmp_field(image, 18u, old ? 2u : 4u);
    const uint32_t bits = emx_bmp_field(image, old ? 24u : 28u, 2u);
    const uint32_t compression = old ? 0u : emx_bmp_field(image, 30u, 4u);
    const uint64_t start = emx_bmp_field(image, 10u, 4u);
    const uint64_t row_bytes = (((width * bits) + 31u) / 32u) * 4u;
    const bool indexed = (bits == 1u) || (bits == 4u) || (bits == 8u);
    const bool direct = (bits == 16u) || (bits == 24u) || (bits == 32u);
    const bool known = (compression == 0u) ? (indexed || direct) : ((compression == 3u) && direct); /* 3: masks */
    if ((!old && (header < 40u)) || !known || !emx_image_sized(image, height, width)
        || ((start + (row_bytes * height)) > image->size)) {
        return false;
    }
    for (uint32_t c = 0u; (c < 3u) && (image->rgb != NULL); ++c) {
        const uint32_t usual = (bits == 16u) ? (UINT32_C(0x7C00) >> (5u * c)) : (UINT32_C(0xFF0000) >> (8u * c));
        const uint32_t mask = (compression == 3u) ? emx_bmp_field(image, 54u + (4u * c), 4u) : usual;
        const uint32_t unit = mask & (0u - mask);
        for (uint64_t y = 0u; y < height; ++y) {
            const uint64_t row = start + (row_bytes * (top_down ? y : (height - 1u - y)));
            for (uint64_t x = 0u; x < width; ++x) {
                uint32_t pixel = emx_bmp_field(image, row + ((x * bits) / 8u), (bits + 7u) / 8u);
                if (indexed) {
                    const uint32_t entry = (pixel >> (8u - bits - ((x * bits) % 8u))) & ((1u << bits) - 1u);
                    pixel = emx_bmp_field(image, UINT64_C(14) + header + (entry * (old ? 3u : 4u)), 3u);
                }
                const uint8_t level = (mask == 0u) ? 0u : emx_image_level((pixel & mask) / unit, mask / unit);
                image->rgb[(((y * width) + x) * 3u) + c] = level;
            }
        }
    }
    return true;
}

//: emx_pnm_number: emx_image
/* The next number of at most `most_digits` digits, after blanks and comments; -1 if there is none. */
static int32_t emx_pnm_number(emx_image *image, int most_digits)
{
    int32_t value = -1;
    bool in_comment = false;
    for (int digits = 0; (image->at < image->size) && (digits < most_digits); ++image->at) {
        const uint8_t c = image->data[image->at];
        if (!in_comment && (c >= '0') && (c <= '9')) {
            value = ((digits == 0) ? 0 : (value * 10)) + (c - '0');
            ++digits;
        } else if ((digits > 0) || (!in_comment && (c > ' ') && (c != '#'))) {
            break;
        } else {
            in_comment = (in_comment || (c == '#')) && (c != '\n') && (c != '\r');
        }
    }
    return value;
}

//: emx_pnm_binary: emx_image
/* The next binary sample, of column `x` if it is a bit; -1 if there is none. */
static int32_t emx_pnm_binary(emx_image *image, bool is_bit, int32_t most, size_t x)
{
    const size_t bytes = (most > 255) ? 2u : 1u;
    if ((image->size - image->at) < bytes) {
        return -1;
    }
    const uint8_t *const sample = &image->data[image->at];
    image->at += (!is_bit || ((x % 8u) == 7u) || ((x + 1u) == image->width)) ? bytes : 0u;
    if (is_bit) {
        return (sample[0] >> (7u - (x % 8u))) & 1;
    }
    return (bytes == 2u) ? (((int32_t)sample[0] * 256) + sample[1]) : sample[0];
}

//: emx_decode_pnm: emx_image emx_pnm_number emx_image_sized emx_image_seek emx_pnm_binary emx_image_level
/* P1 to P3 are bits, grey and colour as text, and P4 to P6 the same in binary. */
static bool emx_decode_pnm(emx_image *image)
{
    const int kind = image->data[1] - '1';
    const bool is_bit = (kind % 3) == 0;
    image->at = 2u;
    const int32_t width = emx_pnm_number(image, 9);
    const int32_t height = emx_pnm_number(image, 9);
    const int32_t most = is_bit ? 1 : emx_pnm_number(image, 9);
    if ((most < 1) || (most > 65535) || !emx_image_sized(image, (uint32_t)height, (uint32_t)width)
        || !emx_image_seek(image, image->at + 1u)) {
        return false;
    }
    for (size_t i = 0u; (image->rgb != NULL) && (i < (image->height * image->width * 3u)); ++i) {
        if (((i % 3u) != 0u) && ((kind % 3) != 2)) {
            image->rgb[i] = image->rgb[i - 1u];
        } else {
            const int32_t sample = (kind < 3) ? emx_pnm_number(image, is_bit ? 1 : 9)
                                              : emx_pnm_binary(image, is_bit, most, (i / 3u) % image->width);
            if (sample < 0) {
                return false;
            }
            image->rgb[i] = emx_image_level((uint32_t)(is_bit ? (sample == 0) : sample), (uint32_t)most);
        }
    }
    return true;
}

//: emx_image_decode: emx_image emx_decode_bmp emx_decode_pnm emx_decode_jpeg emx_decode_png emx_decode_tiff emx_decode_webp emx_decode_jpeg2000
/* Picks the decoder by the file's first bytes. */
static bool emx_image_decode(emx_image *image)
{
    const uint8_t *const head = image->data;
    if (image->size < 8u) {
        return false;
    }
    if (memcmp(head, "BM", 2u) == 0) {
        return emx_decode_bmp(image);
    }
    if ((head[0] == 'P') && (head[1] >= '1') && (head[1] <= '6')) {
        return emx_decode_pnm(image);
    }
    if (memcmp(head, "\xFF\xD8", 2u) == 0) {
        return emx_decode_jpeg(image);
    }
    if (memcmp(head, "\x89PNG", 4u) == 0) {
        return emx_decode_png(image);
    }
    if ((memcmp(head, "II", 2u) == 0) || (memcmp(head, "MM", 2u) == 0)) {
        return emx_decode_tiff(image);
    }
    if (memcmp(head, "RIFF", 4u) == 0) {
        return emx_decode_webp(image);
    }
    return ((memcmp(&head[4], "jP  ", 4u) == 0) || (memcmp(head, "\xFF\x4F", 2u) == 0)) && emx_decode_jpeg2000(image);
}

//: emx_image_extents: emx_image emx_image_decode
/* Writes the height and the width. */
static bool emx_image_extents(const uint8_t *data, ptrdiff_t size, int32_t *extents)
{
    emx_image image = {data, (size_t)size, 0u, 0u, 0u, NULL};
    const bool valid = emx_image_decode(&image);
    extents[0] = valid ? (int32_t)image.height : 0;
    extents[1] = valid ? (int32_t)image.width : 0;
    return valid;
}

//: emx_image_pixels: emx_image emx_image_decode
static bool emx_image_pixels(const uint8_t *data, ptrdiff_t size, ptrdiff_t height, ptrdiff_t width, uint8_t *rgb)
{
    emx_image image = {data, (size_t)size, 0u, (size_t)height, (size_t)width, rgb};
    return emx_image_decode(&image);
}
