"""Control flow, and the sequences and optionals that travel through it."""
