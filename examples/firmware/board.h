#ifndef BOARD_H
#define BOARD_H

/* Writes to the serial port. */
void board_print(const char *text);

#endif
