/* Classifies a drawing on a Cortex-M4 with no heap, no operating system and no stdio. */
#include "board.h"
#include "shapes.h"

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

int main(void)
{
    static unsigned char workspace[SHAPES_WORKSPACE_BYTES];
    static float image[SHAPES_IMAGE_ELEMENTS];
    float probabilities[SHAPES_PROBABILITIES_ELEMENTS];

    capture(image);
    if (shapes_run(workspace, image, probabilities) != SHAPES_OK) {
        board_print("the model failed\n");
        return 1;
    }
    int best = 0;
    for (int i = 1; i < SHAPES_PROBABILITIES_ELEMENTS; ++i) {
        best = (probabilities[i] > probabilities[best]) ? i : best;
    }
    board_print("I see a ");
    board_print(classes[best]);
    board_print("\n");
    return 0;
}
