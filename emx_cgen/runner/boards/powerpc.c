/*
 * glibc's sin, cos and tan use POWER9 forms of mffs, which older CPUs run as a plain mffs. QEMU 7.2 raises SIGILL
 * instead, so this does what the hardware would. Any other illegal instruction still ends the program.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum { next_instruction = 32 };

static void run_as_mffs(int number, siginfo_t *about, void *context)
{
    mcontext_t *const cpu = ((ucontext_t *)context)->uc_mcontext.uc_regs;
    const uint32_t instruction = *(const uint32_t *)cpu->gregs[next_instruction];
    (void)about;
    if ((instruction & 0xFC0007FEu) == 0xFC00048Eu) {
        memcpy(&cpu->fpregs.fpregs[(instruction >> 21) & 31u], &cpu->fpregs.fpscr, sizeof(double));
        cpu->gregs[next_instruction] += 4u;
    } else {
        signal(number, SIG_DFL);
    }
}

__attribute__((constructor)) static void install(void)
{
    const struct sigaction action = {.sa_sigaction = run_as_mffs, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, NULL);
}
