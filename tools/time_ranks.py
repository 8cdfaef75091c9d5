#!/usr/bin/env python3
"""Time `lockstep bench` in one process and on several ranks of this machine, with one core each.

Usage: time_ranks.py LOCKSTEP RANKS FLAG... (-m, and bench's -p, -n, -np and -r). Nothing else may run meanwhile.
It prints the rates and each process's peak of resident memory. Before it loads the model, rank 0 takes 512 MiB to
measure the machine, so its peak says nothing about a smaller model.
"""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

ROUNDS = 3  # which alternate, since the memory's rate drifts; each side keeps its best


def note_peaks(parent: int, peaks: dict[int, int]) -> None:
    """KiB by process id, of `parent` and its children where they are Lockstep."""
    with suppress(OSError):  # one has just ended
        for process in [parent, *map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())]:
            status = Path(f"/proc/{process}/status").read_text()
            if found := re.search(r"Name:\tlockstep.*VmHWM:\s+(\d+)", status, re.DOTALL):
                peaks[process] = int(found[1])


def bench(command: list[str]) -> list[Any]:
    peaks: dict[int, int] = {}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            note_peaks(process.pid, peaks)
            time.sleep(0.2)
        if process.returncode != 0:
            sys.exit(process.returncode)
        print("peak memory:", ", ".join(f"{peak >> 10} MiB" for _, peak in sorted(peaks.items())), flush=True)
        return list(json.loads(process.communicate()[0]))


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    lockstep, ranks, *flags = sys.argv[1:]
    command = [lockstep, "bench", "-t", "1", "-dev", "none", "-o", "json", *flags]
    rounds = [(bench(command), bench(["mpirun", "-n", ranks, "--bind-to", "core", *command])) for _ in range(ROUNDS)]
    alone, shared = (
        [max(results, key=lambda result: result["avg_ts"]) for results in zip(*side, strict=True)]
        for side in zip(*rounds, strict=True)
    )
    for one, several in zip(alone, shared, strict=True):
        print(
            f"prompt {one['n_prompt']}, generated {one['n_gen']}, sequences {one['n_parallel']}:"
            f" {one['avg_ts']:.1f} tokens/s alone, {several['avg_ts']:.1f} on {ranks} ranks"
            f" ({several['avg_ts'] / one['avg_ts']:.3f}x)"
        )


if __name__ == "__main__":
    main()
