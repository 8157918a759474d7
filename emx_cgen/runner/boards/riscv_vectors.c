/* The vector unit is off after a reset, and picolibc's start-up code leaves it so. */
__attribute__((constructor)) static void enable_vectors(void)
{
    __asm__ volatile("csrs mstatus, %0" ::"r"(0x200));
}
