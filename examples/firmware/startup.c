#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern char data_start[], data_end[], data_image[], bss_start[], end[], stack_top[];
void initialise_monitor_handles(void);
void systick_handler(void);
int main(void);

static void reset(void)
{
    CPACR |= 0xFu << 20; /* Turns the FPU on. */
    __asm__ volatile("dsb\n\tisb" ::: "memory"); /* No later instruction may start before it is on. */
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(end - bss_start));
    initialise_monitor_handles();
    const int status = main();
    fflush(stdout);
    _exit(status);
}

static void fault(void) { _exit(2); }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, [14] = systick_handler}};
