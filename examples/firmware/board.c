/* Start-up code and a serial port for Arm's MPS2 AN386 board, as QEMU emulates it. */
#include "board.h"

#include <stdint.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000u)
#define UART_STATE REGISTER(0x40004004u)
#define UART_CONTROL REGISTER(0x40004008u)
#define UART_DIVIDER REGISTER(0x40004010u)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88u)

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
extern int main(void);

void board_print(const char *text)
{
    for (const char *letter = text; *letter != '\0'; ++letter) {
        while ((UART_STATE & 1u) != 0u) {
        }
        UART_DATA = (uint8_t)*letter;
    }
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
    UART_DIVIDER = 25000000u / 115200u;
    UART_CONTROL = 1u;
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
