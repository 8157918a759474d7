/*
 * Chats with a language model that was compiled with --state, as chat.py does it.
 *
 * Each line of input holds the tokens of one turn, as numbers. The reply is one token to a line, then an empty line.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define CONTEXT MODEL_PAST_SEQUENCE_LENGTH_MAX
#define CHUNK MODEL_SEQUENCE_LENGTH_MAX

static uint64_t state[MODEL_STATE_BYTES / 8];
static unsigned char workspace[MODEL_WORKSPACE_BYTES];
static int64_t mask[CONTEXT], tokens[CONTEXT];
static float logits[MODEL_LOGITS_ELEMENTS];

/* Appends the first `count` tokens to the conversation. Returns the likeliest next one, or -1 on failure. */
static int feed(int count)
{
    for (int done = 0; done < count; done += CHUNK) {
        const int length = count - done < CHUNK ? count - done : CHUNK;
        const int total = model_past_sequence_length(state) + length;
        if (model_step(state, workspace, length, total, &tokens[done], mask, logits) != MODEL_OK) {
            return -1;
        }
    }
    int best = 0;
    for (int word = 1; word < MODEL_LOGITS_ELEMENTS; ++word) {
        best = logits[word] > logits[best] ? word : best;
    }
    return best;
}

int main(int argc, char **argv)
{
    if (argc != 4 || !model_load(argv[1])) {
        fputs("usage: chat model.bin END_TOKEN MOST_TOKENS, with the weights of this build\n", stderr);
        return 2;
    }
    const int end = atoi(argv[2]), most = atoi(argv[3]);
    for (int i = 0; i < CONTEXT; ++i) {
        mask[i] = 1;
    }
    model_reset(state);
    for (int count = 0, token; count < CONTEXT && scanf("%d", &token) == 1;) {
        tokens[count++] = token;
        if (getchar() == ' ') {
            continue;
        }
        token = feed(count);
        for (int said = 0; token >= 0 && token != end && said < most; ++said) {
            printf("%d\n", token);
            fflush(stdout);
            tokens[0] = token;
            token = feed(1);
        }
        if (token < 0) {
            break;
        }
        puts("");
        fflush(stdout);
        count = 0;
    }
    if (!feof(stdin)) {
        fprintf(stderr, "the conversation is longer than %d tokens\n", CONTEXT);
        return 1;
    }
    return 0;
}
