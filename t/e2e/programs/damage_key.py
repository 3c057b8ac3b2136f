"""Copies the lines of a login, and puts another key into every card that they carry."""

import re
import sys

CARD_KEY = re.compile(rb"\x28[!-~]{40}")  # its length, and then Z85

for line in sys.stdin:
    if line.startswith("@upmi-broker "):
        start, _, digits = line.rpartition(" ")
        message = CARD_KEY.sub(b"\x28" + b"abcde" * 8, bytes.fromhex(digits))
        line = f"{start} {message.hex()}\n"
    print(line, end="", flush=True)
