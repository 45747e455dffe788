"""Write bpe_scale/splitting/nfc.json: the normalization data of Unicode 9.0.

That is the version which the `tokenizers` library normalizes by. Unicode never changes these facts for a
character that exists, so they come from unicodedata2, for each character that the library knows.
"""

import json
from pathlib import Path

import unicodedata2 as unicode
from tokenizers.normalizers import NFD

TARGET = Path(__file__).parent.parent / "bpe_scale" / "splitting" / "nfc.json"


def nfc_table() -> dict[str, list[list[int]]]:
    their_nfd = NFD().normalize_str
    classes, decompositions, compositions = [], [], []
    for point in range(0x110000):
        character = chr(point)
        combining = unicode.combining(character)
        # U+0345 has the highest class and U+0334 the lowest, so they change places across a known mark.
        if combining and their_nfd(f"\u0345{character}\u0334")[0] != "\u0345":
            classes.append([point, combining])
        parts = unicode.decomposition(character).split()
        if parts and not parts[0].startswith("<") and their_nfd(character) != character:
            if 0xAC00 <= point <= 0xD7A3:  # Hangul syllables follow a formula
                continue
            decompositions.append([point, *map(ord, unicode.normalize("NFD", character))])
            if unicode.normalize("NFC", character) == character:
                compositions.append([*(int(part, 16) for part in parts), point])
    return {"classes": classes, "decompositions": decompositions, "compositions": sorted(compositions)}


if __name__ == "__main__":
    TARGET.write_text(json.dumps(nfc_table(), separators=(",", ":")).replace('],"', '],\n"') + "\n")
