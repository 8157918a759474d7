#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Writes to the console, which is the first serial port. */
void board_print(const char *text);

/* The second serial port. Reading gives -1 if no byte has come. */
int board_read(void);
void board_write(uint8_t byte);

/* Counts the cycles of the board's 25 MHz clock. */
uint32_t board_cycles(void);

/* Once it has been called, the watchdog stops the program unless it is called again within a minute. */
void board_feed_watchdog(void);

/* The part of the flash that an update is written to. */
extern const unsigned char board_update_slot[];

#endif
