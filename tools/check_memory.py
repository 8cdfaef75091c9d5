#!/usr/bin/env python3
"""Compare `lockstep plan` with the peak memory of a run that fills the context, in RAM and on the first card.

Usage: check_memory.py LOCKSTEP FLAG... (-m and the placement's flags). Nothing else may use the card meanwhile.
It fails if either peak is above the plan, or the card's plan is more than 5% above its peak. RAM may stay further
below its plan, since experts and embeddings take memory only from their first use.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
TOKEN_IDS = 16_000  # within every shape's vocabulary
CARD_MIB_IN_USE = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]


def peak_in_ram(command: list[str]) -> int:
    subprocess.run(command, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10


def peaks_in_ram_and_on_card(command: list[str]) -> list[int]:
    before = int(subprocess.check_output(CARD_MIB_IN_USE))
    with tempfile.TemporaryFile() as samples:
        watch = subprocess.Popen([*CARD_MIB_IN_USE, "-lms", "20"], stdout=samples)
        try:
            in_ram = peak_in_ram(command)
        finally:
            watch.terminate()
            watch.wait()
        samples.seek(0)
        most = max(map(int, samples.read().split()))
    return [in_ram, (most - before) * MIB]


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    lockstep, *flags = sys.argv[1:]
    plan = json.loads(subprocess.check_output([lockstep, "plan", "--json", *flags]))
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "tokens.txt")
        tokens.write_text(" ".join(map(str, random.Random(1).choices(range(TOKEN_IDS), k=plan["context"]))))
        files = ["--token-file", str(tokens), "-o", f"{folder}/logits.npy"]
        command = [lockstep, "logits", "--last", *files, *flags]
        peaks = peaks_in_ram_and_on_card(command) if len(plan["devices"]) > 1 else [peak_in_ram(command)]

    passed = True
    for device, peak in zip(plan["devices"], peaks, strict=True):
        planned = device["total_bytes"]
        close = peak <= planned and (device["name"] == "CPU" or planned <= 1.05 * peak)
        passed &= close
        print(
            f"{'ok  ' if close else 'FAIL'} {device['name']}: planned {planned // MIB} MiB, peak {peak // MIB} MiB;"
            f" {len(device['layers'])} layers, {device['cached_experts']} cached experts, context {plan['context']}"
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
