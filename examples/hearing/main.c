/* Feeds a WAV file to a streamed model a frame at a time, and prints what it hears. The file comes from the host by
 * semihosting. On a board, a microphone's DMA buffer takes its place. */
#include <stdio.h>
#include <string.h>

#include "model.h"

#define RECORDING "sounds.wav"
#define RATE 8000
#define FIRST_VALID_RUN 17 /* As make-streaming reports it. */
#define STEADY_RUNS 12     /* A window that holds the edge of a sound may win for another class, but not this long. */

static const char *const names[MODEL_OUTPUT0_SIZE] = {"silence", "beep", "rising", "falling", "hiss"};
static model_arena_t arena;

void systick_handler(void) {} /* The start-up code names it. */

/* Moves to the samples, and gives their number. It is 0 unless they are 16-bit mono PCM at the model's rate. */
static uint32_t seek_samples(FILE *file)
{
    struct { char id[4]; uint32_t bytes; } chunk;
    struct { uint16_t encoding, channels; uint32_t rate, byte_rate; uint16_t frame_bytes, bits; } format = {0};

    fseek(file, 12, SEEK_SET);
    while (fread(&chunk, sizeof chunk, 1, file) == 1 && chunk.bytes < INT32_MAX) {
        const long start = ftell(file);
        if (memcmp(chunk.id, "data", 4) == 0)
            return format.channels == 1 && format.rate == RATE && format.bits == 16 ? chunk.bytes / 2 : 0;
        if (memcmp(chunk.id, "fmt ", 4) == 0 && fread(&format, sizeof format, 1, file) != 1)
            break;
        fseek(file, start + (long)(chunk.bytes + chunk.bytes % 2), SEEK_SET);
    }
    return 0;
}

static int best_class(void)
{
    const model_output0_t *scores = (const model_output0_t *)model_output(&arena, 0);
    int best = 0;

    for (int index = 1; index < MODEL_OUTPUT0_SIZE; index++)
        best = scores[index] > scores[best] ? index : best;
    return best;
}

int main(void)
{
    FILE *const file = fopen(RECORDING, "rb");
    const uint32_t runs = file ? seek_samples(file) / MODEL_INPUT0_SIZE : 0;
    int leader = 0, streak = 0, announced = 0;

    if (runs == 0) {
        printf("%s must be 16-bit mono PCM at %d Hz.\n", RECORDING, RATE);
        return 1;
    }
    model_init(&arena);
    for (uint32_t run = 1; run <= runs && fread(model_input(&arena, 0), MODEL_INPUT0_BYTES, 1, file) == 1; run++) {
        model_run(&arena);
        if (run < FIRST_VALID_RUN)
            continue;
        const int best = best_class();
        streak = best == leader ? streak + 1 : 1;
        leader = best;
        if (streak == STEADY_RUNS && leader != announced) {
            announced = leader;
            printf("%5lu ms: %s\n", (unsigned long)(run * (MODEL_INPUT0_SIZE * 1000 / RATE)), names[leader]);
        }
    }
    return 0;
}
