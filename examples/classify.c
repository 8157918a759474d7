/*
 * Calls the compiled shapes.onnx on a drawing.
 *
 *   emx-cgen compile examples/shapes.onnx build/shapes.c --input-dim batch=1
 *   cc -O2 -Ibuild examples/classify.c build/shapes.c -lm -o build/classify
 *   ./build/classify
 */
#include <stdio.h>

#include "shapes.h"

static const char *const classes[SHAPES_PROBABILITIES_ELEMENTS] = {"circle", "square", "triangle", "cross"};

static const char *const drawing[SHAPES_IMAGE_DIM2] = {
    "................",
    "................",
    ".......##.......",
    ".......##.......",
    "......#..#......",
    "......#..#......",
    ".....#....#.....",
    ".....#....#.....",
    "....#......#....",
    "....#......#....",
    "...#........#...",
    "...#........#...",
    "..############..",
    "................",
    "................",
    "................",
};

int main(void)
{
    static unsigned char workspace[SHAPES_WORKSPACE_BYTES];
    float image[SHAPES_IMAGE_ELEMENTS];
    float probabilities[SHAPES_PROBABILITIES_ELEMENTS];
    for (int i = 0; i < SHAPES_IMAGE_ELEMENTS; ++i) {
        image[i] = (drawing[i / SHAPES_IMAGE_DIM3][i % SHAPES_IMAGE_DIM3] == '#') ? 1.0f : 0.0f;
    }

    const int status = shapes_run(workspace, image, probabilities);
    if (status != SHAPES_OK) {
        fprintf(stderr, "the model returned status %d\n", status);
        return 1;
    }
    for (int i = 0; i < SHAPES_PROBABILITIES_ELEMENTS; ++i) {
        printf("%-8s %5.1f%%\n", classes[i], 100.0 * probabilities[i]);
    }
    return 0;
}
