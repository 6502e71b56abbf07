/* Runs the model's self-test, and prints the cycles of each layer for `graphrewrite profile --from LOG`. */
#include <stdio.h>

#include "model.h"

/* SysTick counts the core's cycles on every Cortex-M. It counts down from 2^24, so an interrupt adds the upper bits. */
#define SYST_CSR (*(volatile uint32_t *)0xE000E010)
#define SYST_RVR (*(volatile uint32_t *)0xE000E014)
#define SYST_CVR (*(volatile uint32_t *)0xE000E018)
#define PERIOD 0x1000000u

static model_arena_t arena;
static uint32_t cycles[MODEL_LAYER_COUNT];
static volatile uint32_t periods;

void systick_handler(void) { periods++; }

static uint32_t now(void)
{
    uint32_t upper, left;

    do {
        upper = periods;
        left = SYST_CVR;
    } while (upper != periods);
    return upper * PERIOD + (PERIOD - left) % PERIOD;
}

void model_layer_begin(int layer) { cycles[layer] -= now(); }
void model_layer_end(int layer) { cycles[layer] += now(); }

int main(void)
{
    const int failures = model_self_test(&arena); /* The counter still stands, so this adds no cycles. */

    SYST_RVR = PERIOD - 1;
    SYST_CVR = 0;
    SYST_CSR = 7; /* On, with its interrupt, at the core's clock. */
    model_run(&arena);
    for (int layer = 0; layer < MODEL_LAYER_COUNT; layer++)
        printf("layer %d of %d: %lu cycles %s\n", layer, MODEL_LAYER_COUNT, (unsigned long)cycles[layer],
               model_layer_names[layer]);
    puts(failures ? "The self-test failed." : "The self-test passed.");
    return failures;
}
