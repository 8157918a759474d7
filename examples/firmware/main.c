/* A Cortex-M4 that takes new weights, tests itself, classifies a drawing, and then serves `emx-cgen verify --board`. */
#include "board.h"
#include "shapes.h"

/* The weights that the product leaves the factory with. */
extern const unsigned char factory_weights[];
__asm__(".pushsection .rodata\n.balign 8\nfactory_weights: .incbin \"shapes/shapes.bin\"\n.popsection");

/* The self-test, the application and the board runner take turns with it. */
static union {
    uint64_t selftest[SHAPES_SELFTEST_BYTES / 8u];
    unsigned char workspace[SHAPES_WORKSPACE_BYTES];
    uint64_t runner[SHAPES_BOARD_BYTES / 8u];
} memory;

static const char *const classes[SHAPES_PROBABILITIES_ELEMENTS] = {"circle", "square", "triangle", "cross"};

/* Stands in for a sensor: the outline of a square. */
static void capture(float *image)
{
    for (int y = 3; y <= 12; ++y) {
        for (int x = 3; x <= 12; ++x) {
            const bool on_edge = (x == 3) || (x == 12) || (y == 3) || (y == 12);
            image[(y * SHAPES_IMAGE_DIM3) + x] = on_edge ? 1.0f : 0.0f;
        }
    }
}

static void classify(void)
{
    static float image[SHAPES_IMAGE_ELEMENTS];
    float probabilities[SHAPES_PROBABILITIES_ELEMENTS];

    capture(image);
    if (shapes_run(memory.workspace, image, probabilities) != SHAPES_OK) {
        board_print("the model failed\n");
        return;
    }
    int best = 0;
    for (int i = 1; i < SHAPES_PROBABILITIES_ELEMENTS; ++i) {
        best = (probabilities[i] > probabilities[best]) ? i : best;
    }
    board_print("I see a ");
    board_print(classes[best]);
    board_print("\n");
}

int shapes_board_read(void)
{
    return board_read();
}

void shapes_board_write(uint8_t byte)
{
    board_write(byte);
}

uint32_t shapes_board_clock(void)
{
    return board_cycles();
}

int main(void)
{
    (void)shapes_bind(factory_weights, SHAPES_WEIGHT_FILE_BYTES);
    /* If the slot is empty, damaged or for other firmware, the factory's weights stay in use. */
    const bool is_updated = shapes_bind(board_update_slot, SHAPES_WEIGHT_FILE_BYTES);
    board_print(is_updated ? "using the update\n" : "using the factory's weights\n");
    if (shapes_selftest_in(&memory) != SHAPES_OK) {
        board_print("self-test failed\n");
        return 1;
    }
    board_print("self-test passed\n");
    classify();
    board_print("ready\n");
    for (;;) {
        board_feed_watchdog();
        shapes_board_serve(&memory);
    }
}
