/* Start-up code and drivers for Arm's MPS2 AN386 board, as QEMU emulates it. */
#include "board.h"

#include <stdint.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CONSOLE 0x40004000u
#define LINK 0x40005000u
#define UART_DATA(uart) REGISTER(uart)
#define UART_STATE(uart) REGISTER((uart) + 0x04u)
#define UART_CONTROL(uart) REGISTER((uart) + 0x08u)
#define UART_DIVIDER(uart) REGISTER((uart) + 0x10u)
#define TIMER_CONTROL REGISTER(0x40000000u)
#define TIMER_VALUE REGISTER(0x40000004u)
#define TIMER_RELOAD REGISTER(0x40000008u)
#define WATCHDOG_LOAD REGISTER(0x40008000u)
#define WATCHDOG_CONTROL REGISTER(0x40008008u)
#define CLOCK_HERTZ 25000000u
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88u)

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
extern int main(void);

static void send(uintptr_t uart, uint8_t byte)
{
    while ((UART_STATE(uart) & 1u) != 0u) {
    }
    UART_DATA(uart) = byte;
}

void board_print(const char *text)
{
    for (const char *letter = text; *letter != '\0'; ++letter) {
        send(CONSOLE, (uint8_t)*letter);
    }
}

int board_read(void)
{
    return ((UART_STATE(LINK) & 2u) != 0u) ? (int)(UART_DATA(LINK) & 0xFFu) : -1;
}

void board_write(uint8_t byte)
{
    send(LINK, byte);
}

uint32_t board_cycles(void)
{
    return ~TIMER_VALUE;
}

void board_feed_watchdog(void)
{
    WATCHDOG_LOAD = 60u * CLOCK_HERTZ;
    WATCHDOG_CONTROL = 3u;
}

/* Ends QEMU through semihosting. A real board would sleep here. */
static void stop(int status)
{
    register uint32_t request __asm__("r0") = 0x18u;
    register uint32_t reason __asm__("r1") = (status == 0) ? 0x20026u : 0x20023u;
    __asm__ volatile("bkpt 0xAB" : : "r"(request), "r"(reason));
}

void reset(void)
{
    COPROCESSOR_ACCESS |= 0xFu << 20; /* Turn the FPU on. */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    UART_DIVIDER(CONSOLE) = CLOCK_HERTZ / 115200u;
    UART_CONTROL(CONSOLE) = 1u;
    UART_DIVIDER(LINK) = CLOCK_HERTZ / 115200u;
    UART_CONTROL(LINK) = 3u;
    (void)UART_DATA(LINK); /* Drop what came before the reset. */
    TIMER_RELOAD = 0xFFFFFFFFu;
    TIMER_CONTROL = 1u;
    stop(main());
}

static void fault(void)
{
    board_print("CPU fault\n");
    stop(1);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
