"""The suite `derived`: cases for every cell of the standard, which each release decides once and ships."""
