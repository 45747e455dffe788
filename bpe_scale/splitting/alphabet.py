"""The visible character that stands for each byte in GPT-2's files: a space is "Ġ"."""

PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))  # these spell themselves
OTHERS = tuple(sorted({*range(256)} - {*PRINTABLE}))  # these count up from U+0100
ALPHABET = "".join(chr(0x100 + OTHERS.index(byte) if byte in OTHERS else byte) for byte in range(256))
