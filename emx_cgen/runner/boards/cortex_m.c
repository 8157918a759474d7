/* Start-up code for QEMU's MPS2 and MPS3 boards. Files and the exit status reach the host by semihosting. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define SYSTEM_REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL SYSTEM_REGISTER(0xE000E010u)
#define SYSTICK_RELOAD SYSTEM_REGISTER(0xE000E014u)
#define CONFIGURATION SYSTEM_REGISTER(0xE000ED14u)
#define FAULT_STATUS SYSTEM_REGISTER(0xE000ED28u)
#define COPROCESSOR_ACCESS SYSTEM_REGISTER(0xE000ED88u)

extern char stack_top[], stack_limit[];
extern uintptr_t __heap_limit;
extern void initialise_monitor_handles(void);
extern int main(void);

/* Link-time optimisation sees no call from the C library or from assembly, so those callees are marked as used. */
__attribute__((used)) void _fini(void)
{
}

/* QEMU has loaded each section in place, and its memory starts out as zeros. */
void reset(void)
{
#if defined(__ARM_FP)
    COPROCESSOR_ACCESS |= 0xFu << 20;
#elif defined(__ARM_ARCH_6M__)
    CONFIGURATION |= 1u << 3; /* Fault on unaligned accesses, as a real Cortex-M0 does. */
#endif
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    SYSTICK_RELOAD = 0xFFFFFFu;
    SYSTICK_CONTROL = 5u; /* It runs free at the CPU's clock, for counting instructions. */
    __heap_limit = (uintptr_t)stack_limit;
    initialise_monitor_handles();
    exit(main());
}

static void print_register(const char *name, uint32_t value)
{
    fputs(name, stderr);
    for (int shift = 28; shift >= 0; shift -= 4) {
        fputc("0123456789abcdef"[(value >> shift) & 15u], stderr);
    }
}

__attribute__((used)) void report_fault(const uint32_t *frame)
{
    print_register("CPU fault, pc: 0x", frame[6]);
    print_register(" cfsr: 0x", FAULT_STATUS);
    _Exit(99);
}

__attribute__((naked)) static void fault(void)
{
    __asm__ volatile("mov r0, sp\n\tbl report_fault");
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[7])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault, fault}};
