"""samples.py FILE COUNT MIN:MAX...: writes a .npy file of rows with a column for each range.

The first two rows hold the ends of the ranges, and the others are uniformly random.
"""

import random
import struct
import sys

path, count = sys.argv[1], int(sys.argv[2])
ranges = [[float(end) for end in text.split(":")] for text in sys.argv[3:]]
random.seed(0)
rows = [*zip(*ranges, strict=True)]
rows += [[random.uniform(*ends) for ends in ranges] for _ in range(count - 2)]
header = str({"descr": "<f4", "fortran_order": False, "shape": (count, len(ranges))})
with open(path, "wb") as file:
    file.write(b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + f"{header:117}\n".encode())
    file.writelines(struct.pack(f"<{len(row)}f", *row) for row in rows)
