"""Networks. N is rows, B sequences, T steps in a sequence."""
