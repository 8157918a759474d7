/* The decoders that rest on the system's libraries. Those use the heap. */

//: emx_jpeg_fail -ljpeg:
/* link: -ljpeg */
#include <setjmp.h>
#include <stdio.h>
#include <jpeglib.h>
#include <jerror.h>
static void emx_jpeg_fail(j_common_ptr decoder)
{
    longjmp(*(jmp_buf *)decoder->client_data, 1);
}

//: emx_jpeg_message: emx_jpeg_fail
/* The library would make up the pixels of a truncated file, and only warn. */
static void emx_jpeg_message(j_common_ptr decoder, int level)
{
    if ((level < 0) && ((decoder->err->msg_code == JWRN_JPEG_EOF) || (decoder->err->msg_code == JWRN_HIT_MARKER))) {
        emx_jpeg_fail(decoder);
    }
}

//: emx_jpeg_rows: emx_image emx_image_sized
static bool emx_jpeg_rows(emx_image *image, j_decompress_ptr decoder)
{
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, image->data, (unsigned long)image->size);
    (void)jpeg_read_header(decoder, TRUE);
    const bool sized = emx_image_sized(image, decoder->image_height, decoder->image_width);
    if (!sized || (image->rgb == NULL)) {
        return sized;
    }
    const size_t step = (decoder->num_components == 4) ? 4u : 3u;
    decoder->out_color_space = (step == 4u) ? JCS_CMYK : JCS_RGB;
    (void)jpeg_start_decompress(decoder);
    JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, decoder->image_width * 4u, 1u);
    for (size_t y = 0u; y < image->height; ++y) {
        (void)jpeg_read_scanlines(decoder, row, 1u);
        for (size_t i = 0u; i < (image->width * 3u); ++i) {
            const JSAMPLE *const pixel = &row[0][(i / 3u) * step];
            const unsigned int light = (step == 4u) ? pixel[3] : 255u; /* inks are stored inverted */
            image->rgb[(y * image->width * 3u) + i] = (uint8_t)(((pixel[i % 3u] * light) + 127u) / 255u);
        }
    }
    return true;
}

//: emx_jpeg_guarded: emx_image emx_jpeg_rows
/* Apart from its caller, whose variables a longjmp would leave indeterminate. */
static bool emx_jpeg_guarded(emx_image *image, j_decompress_ptr decoder)
{
    jmp_buf escape;
    decoder->client_data = &escape;
    if (setjmp(escape) != 0) {
        return false;
    }
    return emx_jpeg_rows(image, decoder);
}

//: emx_decode_jpeg: emx_image emx_jpeg_fail emx_jpeg_message emx_jpeg_guarded
static bool emx_decode_jpeg(emx_image *image)
{
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    memset(&decoder, 0, sizeof decoder);
    decoder.err = jpeg_std_error(&errors);
    errors.error_exit = emx_jpeg_fail;
    errors.emit_message = emx_jpeg_message;
    const bool valid = emx_jpeg_guarded(image, &decoder);
    jpeg_destroy_decompress(&decoder);
    return valid;
}

//: emx_png_fail -lpng:
/* link: -lpng */
#include <png.h>
static void emx_png_fail(png_structp decoder, png_const_charp message)
{
    (void)message;
    png_longjmp(decoder, 1);
}

//: emx_png_warn:
static void emx_png_warn(png_structp decoder, png_const_charp message)
{
    (void)decoder;
    (void)message;
}

//: emx_png_read: emx_image_read emx_png_fail
static void emx_png_read(png_structp decoder, png_bytep to, size_t count)
{
    if (emx_image_read(png_get_io_ptr(decoder), to, count) != count) {
        emx_png_fail(decoder, "");
    }
}

//: emx_png_rows: emx_image emx_png_read emx_image_sized
static bool emx_png_rows(emx_image *image, png_structp decoder, png_infop info)
{
    png_set_read_fn(decoder, image, emx_png_read);
    png_read_info(decoder, info);
    png_set_expand(decoder);
    png_set_scale_16(decoder);
    png_set_strip_alpha(decoder);
    png_set_gray_to_rgb(decoder);
    const int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    const bool valid = emx_image_sized(image, png_get_image_height(decoder, info), png_get_image_width(decoder, info))
                       && (png_get_rowbytes(decoder, info) == (image->width * 3u));
    for (size_t y = 0u; valid && (image->rgb != NULL) && (y < (image->height * (size_t)passes)); ++y) {
        png_read_row(decoder, &image->rgb[(y % image->height) * image->width * 3u], NULL);
    }
    return valid;
}

//: emx_png_guarded: emx_image emx_png_rows
static bool emx_png_guarded(emx_image *image, png_structp decoder, png_infop info)
{
    if (setjmp(png_jmpbuf(decoder)) != 0) {
        return false;
    }
    return emx_png_rows(image, decoder, info);
}

//: emx_decode_png: emx_image emx_png_fail emx_png_warn emx_png_guarded
static bool emx_decode_png(emx_image *image)
{
    png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, emx_png_fail, emx_png_warn);
    png_infop info = png_create_info_struct(decoder);
    const bool valid = (info != NULL) && emx_png_guarded(image, decoder, info);
    png_destroy_read_struct(&decoder, &info, NULL);
    return valid;
}

//: emx_decode_webp -lwebp: emx_image emx_image_sized
/* link: -lwebp */
#include <webp/decode.h>
static bool emx_decode_webp(emx_image *image)
{
    int width = 0;
    int height = 0;
    if (!WebPGetInfo(image->data, image->size, &width, &height)
        || !emx_image_sized(image, (uint64_t)height, (uint64_t)width)) {
        return false;
    }
    const size_t bytes = image->height * image->width * 3u;
    return (image->rgb == NULL) || (WebPDecodeRGBInto(image->data, image->size, image->rgb, bytes, width * 3) != NULL);
}

//: emx_tiff_read -ltiff: emx_image emx_image_read
/* link: -ltiff */
#include <tiffio.h>
static tmsize_t emx_tiff_read(thandle_t handle, void *to, tmsize_t wanted)
{
    emx_image *const image = handle;
    const size_t count = emx_image_read(image, to, (size_t)wanted);
    if (count < (size_t)wanted) { /* the library would carry on without a palette, so every later read fails too */
        image->size = 0u;
        image->at = 0u;
    }
    return (tmsize_t)count;
}

//: emx_tiff_size: emx_image
static toff_t emx_tiff_size(thandle_t image)
{
    return ((emx_image *)image)->size;
}

//: emx_tiff_seek: emx_image emx_image_seek
static toff_t emx_tiff_seek(thandle_t handle, toff_t offset, int origin)
{
    emx_image *const image = handle;
    const toff_t position = offset + ((origin == SEEK_CUR) ? image->at : ((origin == SEEK_END) ? image->size : 0u));
    return emx_image_seek(image, position) ? position : (toff_t)-1;
}

//: emx_tiff_close:
static int emx_tiff_close(thandle_t image)
{
    (void)image;
    return 0;
}

//: emx_tiff_ignore:
#include <tiffio.h>
#if TIFFLIB_VERSION >= 20221213 /* older releases can only be silenced for the whole program */
static int emx_tiff_ignore(TIFF *file, void *context, const char *module, const char *format, va_list arguments)
{
    (void)file;
    (void)context;
    (void)module;
    (void)format;
    (void)arguments;
    return 1;
}
#endif

//: emx_tiff_open: emx_image emx_tiff_ignore emx_tiff_read emx_tiff_seek emx_tiff_close emx_tiff_size
static TIFF *emx_tiff_open(emx_image *image)
{
#if TIFFLIB_VERSION >= 20221213
    TIFF *file = NULL;
    TIFFOpenOptions *const options = TIFFOpenOptionsAlloc();
    if (options != NULL) {
        TIFFOpenOptionsSetErrorHandlerExtR(options, emx_tiff_ignore, NULL);
        TIFFOpenOptionsSetWarningHandlerExtR(options, emx_tiff_ignore, NULL);
        file = TIFFClientOpenExt("image", "rm", image, emx_tiff_read, emx_tiff_read, emx_tiff_seek, emx_tiff_close,
                                 emx_tiff_size, NULL, NULL, options);
        TIFFOpenOptionsFree(options);
    }
    return file;
#else
    return TIFFClientOpen("image", "rm", image, emx_tiff_read, emx_tiff_read, emx_tiff_seek, emx_tiff_close,
                          emx_tiff_size, NULL, NULL);
#endif
}

//: emx_decode_tiff: emx_image emx_tiff_open emx_image_sized
static bool emx_decode_tiff(emx_image *image)
{
    uint32_t height = 0u;
    uint32_t width = 0u;
    TIFF *const file = emx_tiff_open(image);
    if (file == NULL) {
        return false;
    }
    bool valid = TIFFGetField(file, TIFFTAG_IMAGELENGTH, &height) && TIFFGetField(file, TIFFTAG_IMAGEWIDTH, &width)
                 && emx_image_sized(image, height, width);
    if (valid && (image->rgb != NULL)) {
        const size_t count = image->height * image->width;
        uint32_t *const pixels = _TIFFmalloc((tmsize_t)(count * sizeof(uint32_t)));
        uint16_t extras = 0u;
        uint16_t *kinds = NULL;
        if (TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &extras, &kinds) && (extras == 1u)) {
            const uint16_t applied = EXTRASAMPLE_ASSOCALPHA; /* or the library would darken the colours by alpha */
            (void)TIFFSetField(file, TIFFTAG_EXTRASAMPLES, 1, &applied);
        }
        valid = (pixels != NULL) && TIFFReadRGBAImageOriented(file, width, height, pixels, ORIENTATION_TOPLEFT, 1);
        for (size_t i = 0u; valid && (i < (count * 3u)); ++i) {
            image->rgb[i] = (uint8_t)(pixels[i / 3u] >> (8u * (i % 3u)));
        }
        _TIFFfree(pixels);
    }
    TIFFClose(file);
    return valid;
}

//: emx_jpeg2000_read -lopenjp2: emx_image_read
/* link: -lopenjp2 */
#if defined(__has_include)
#if __has_include(<openjpeg-2.5/openjpeg.h>)
#include <openjpeg-2.5/openjpeg.h>
#elif __has_include(<openjpeg-2.4/openjpeg.h>)
#include <openjpeg-2.4/openjpeg.h>
#endif
#endif
#ifndef OPENJPEG_H
#include <openjpeg.h>
#endif
static OPJ_SIZE_T emx_jpeg2000_read(void *to, OPJ_SIZE_T wanted, void *image)
{
    const size_t count = emx_image_read(image, to, wanted);
    return (count == 0u) ? (OPJ_SIZE_T)-1 : count;
}

//: emx_jpeg2000_seek: emx_image_seek
static OPJ_BOOL emx_jpeg2000_seek(OPJ_OFF_T position, void *image)
{
    return emx_image_seek(image, (uint64_t)position);
}

//: emx_jpeg2000_skip: emx_image_seek emx_image
static OPJ_OFF_T emx_jpeg2000_skip(OPJ_OFF_T count, void *image)
{
    return emx_image_seek(image, ((emx_image *)image)->at + (uint64_t)count) ? count : -1;
}

//: emx_jpeg2000_sample: double emx_image
/* Component `c` at a pixel. It may be subsampled. */
static double emx_jpeg2000_sample(const emx_image *image, const opj_image_t *decoded, size_t pixel, size_t c)
{
    const opj_image_comp_t *const plane = &decoded->comps[(decoded->numcomps < 3u) ? 0u : c];
    const size_t y = (pixel / image->width) / plane->dy;
    const size_t x = (pixel % image->width) / plane->dx;
    const size_t at = (((y < plane->h) ? y : (plane->h - 1u)) * plane->w) + ((x < plane->w) ? x : (plane->w - 1u));
    const double range = ldexp(1.0, (int)plane->prec);
    return (((double)plane->data[at] + (plane->sgnd ? (range / 2.0) : 0.0)) * 255.0) / (range - 1.0);
}

//: emx_jpeg2000_pixels: emx_image double emx_jpeg2000_sample emx_round_clamp
static bool emx_jpeg2000_pixels(emx_image *image, const opj_image_t *decoded)
{
    static const double from_chroma[3][2] = {{0.0, 1.402}, {-0.344136, -0.714136}, {1.772, 0.0}};
    const bool has_chroma = (decoded->color_space == OPJ_CLRSPC_SYCC) && (decoded->numcomps >= 3u);
    bool valid = (decoded->numcomps > 0u) && (decoded->color_space != OPJ_CLRSPC_CMYK)
                 && (decoded->color_space != OPJ_CLRSPC_EYCC);
    for (size_t c = 0u; c < decoded->numcomps; ++c) {
        valid = valid && (decoded->comps[c].data != NULL) && (decoded->comps[c].w > 0u) && (decoded->comps[c].h > 0u);
    }
    for (size_t i = 0u; valid && (i < (image->height * image->width * 3u)); ++i) {
        double level = emx_jpeg2000_sample(image, decoded, i / 3u, has_chroma ? 0u : (i % 3u));
        for (size_t c = 0u; has_chroma && (c < 2u); ++c) {
            level += from_chroma[i % 3u][c] * (emx_jpeg2000_sample(image, decoded, i / 3u, c + 1u) - 128.0);
        }
        image->rgb[i] = (uint8_t)emx_round_clamp(level, 0.0, 255.0);
    }
    return valid;
}

//: emx_decode_jpeg2000: emx_image emx_jpeg2000_read emx_jpeg2000_seek emx_jpeg2000_skip emx_image_sized emx_jpeg2000_pixels
static bool emx_decode_jpeg2000(emx_image *image)
{
    opj_dparameters_t parameters;
    opj_image_t *decoded = NULL;
    opj_codec_t *const codec = opj_create_decompress((image->data[0] == 0xFFu) ? OPJ_CODEC_J2K : OPJ_CODEC_JP2);
    opj_stream_t *const stream = opj_stream_default_create(OPJ_TRUE);
    opj_set_default_decoder_parameters(&parameters);
    bool valid = (codec != NULL) && (stream != NULL) && opj_setup_decoder(codec, &parameters);
    if (valid) {
        opj_stream_set_user_data(stream, image, NULL);
        opj_stream_set_user_data_length(stream, image->size);
        opj_stream_set_read_function(stream, emx_jpeg2000_read);
        opj_stream_set_seek_function(stream, emx_jpeg2000_seek);
        opj_stream_set_skip_function(stream, emx_jpeg2000_skip);
        valid = opj_read_header(stream, codec, &decoded)
                && emx_image_sized(image, decoded->y1 - decoded->y0, decoded->x1 - decoded->x0);
    }
    if (valid && (image->rgb != NULL)) {
        valid = opj_decode(codec, stream, decoded) && emx_jpeg2000_pixels(image, decoded);
    }
    opj_image_destroy(decoded);
    opj_stream_destroy(stream);
    opj_destroy_codec(codec);
    return valid;
}
