"""Prints the first call that shows each fault."""

import sys

from .search import search

seen = set()
for report in search(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]):
    for fault, call in report["faults"]:
        if fault not in seen or " at " not in fault or "Panic" in fault:
            print(f"{fault}\n    {call[:300]}", flush=True)
        seen.add(fault)
