#!/usr/bin/env python3
"""Time Lockstep and ik_llama.cpp in turn on one model and print each cell's ratio.

Exits 1 if a cell is under its target. The peer is credited with its better set of flags.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PEER_FLAG_SETS = (False, True)  # without and with run-time repacking


@dataclass(frozen=True)
class Cell:
    target: float
    prompt: int = 0
    generate: int = 0
    depth: int = 0
    streams: int = 1


CELLS = {
    "pp8": Cell(2.0, prompt=8),
    "pp128": Cell(2.0, prompt=128),
    "pp512": Cell(2.0, prompt=512),
    "tg": Cell(1.3, generate=32),
    "tg-x8": Cell(2.0, generate=16, streams=8),
    "pp512-deep": Cell(1.5, prompt=512, depth=4096),
    "tg-deep": Cell(1.5, generate=16, depth=4096),
}


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace")


def last_row(result: subprocess.CompletedProcess[str]) -> list[str]:
    rows = [line for line in (result.stdout + result.stderr).splitlines() if line.startswith("|")]
    return rows[-1].strip("| ").split("|")


def ours(args: argparse.Namespace, cell: Cell) -> float:
    result = run(args.ours.resolve(), "bench", "-m", args.model, "-t", args.threads, "-dev", "none", "-p", cell.prompt,
                 "-n", cell.generate, "-d", cell.depth, "-np", cell.streams, "-r", 2, "-o", "json")
    if result.returncode:
        sys.exit(f"lockstep bench failed: {result.stderr.strip()[-300:]}")
    return float(json.loads(result.stdout)[0]["avg_ts"])


def peer(args: argparse.Namespace, cell: Cell, repack: bool) -> float:
    """Tokens a second, or 0 where the peer cannot run the cell."""
    common = ("-m", args.model, "-t", args.threads)
    switch = ("-rtr",) if repack else ()
    if cell.depth:
        result = run(args.peer / "llama-sweep-bench", *common, *switch, "-c", cell.depth + 512, "-ub", 512, "-n", 16)
        return 0.0 if result.returncode else float(last_row(result)[4 if cell.prompt else 6])
    if cell.streams > 1:  # the first of the two passes is a warm-up
        result = run(args.peer / "llama-batched-bench", *common, *switch, "-c", 2048, "-npp", 2,
                     "-ntg", cell.generate, "-npl", f"{cell.streams},{cell.streams}")
        return 0.0 if result.returncode else float(last_row(result)[7])
    result = run(args.peer / "llama-bench", *common, "-rtr", int(repack), "-p", cell.prompt, "-n", cell.generate,
                 "-r", 2, "-o", "json")
    return 0.0 if result.returncode else float(json.loads(result.stdout[result.stdout.index("[\n"):])[0]["avg_ts"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--ours", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--peer", type=Path, required=True, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=[name for name in CELLS if "deep" not in name])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2, help="each side keeps its best round")
    args = parser.parse_args()

    ratios, short = [], []
    for name in args.cells:
        cell, mine, theirs = CELLS[name], 0.0, 0.0
        for _ in range(args.rounds):
            mine = max(mine, ours(args, cell))
            theirs = max(theirs, *(peer(args, cell, repack) for repack in PEER_FLAG_SETS))
        if not theirs:
            print(f"{name:11} ours {mine:7.1f}  the peer fails", flush=True)
            continue
        target = 2.0 if name == "tg" and "iq2" in args.model.name else cell.target
        ratios.append(mine / theirs)
        print(f"{name:11} ours {mine:7.1f}  peer {theirs:7.1f}  {ratios[-1]:.2f}x  (target {target}x)", flush=True)
        if ratios[-1] < target:
            short.append(f"{name} {ratios[-1]:.2f}x")
    if not ratios:
        sys.exit("the peer ran no cell")
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"{args.model.stem}: geometric mean {mean:.2f}x; under target: {', '.join(short) or 'none'}")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
