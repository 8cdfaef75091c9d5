#!/usr/bin/env python3
"""Replay one scripted agent conversation on Lockstep and on a peer, and print both times and their ratio.

The script is a long system prompt, twelve tool turns, a side request, a retry and a restart. Prompts are token ids, the
same for both servers: each turn's history holds a scripted call in place of the reply, as when a client drops the
reasoning and writes the call anew. A server with --slot-save-path saves slot 0 before the restart and restores it
after. The time runs from the first request, to a server that has loaded the model and is idle, to the last reply. It
includes the whole restart.

Each round runs every command line once. Exits 1 if Lockstep's best time is more than half of the peer's best.
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator

from timed_server import COMMAND_HELP, Server, random_tokens

TARGET = 0.5
SYSTEM_TOKENS = 2048
RESULT_TOKENS = (60, 320, 90, 40, 480, 120, 200, 50, 380, 70, 150, 240)
CALL_TOKENS = 24
REPLY_TOKENS = 24
SIDE_TOKENS = 200
SIDE_AFTER, RETRY_AFTER, RESTART_AFTER = 3, 6, 9  # turns


def script() -> Iterator[tuple[str, list[int] | None]]:
    """Each step's name and prompt. The restart has none."""
    prompt = random_tokens(SYSTEM_TOKENS, seed=0)
    yield "system", prompt
    for turn, result_tokens in enumerate(RESULT_TOKENS, 1):
        prompt = prompt + random_tokens(CALL_TOKENS + result_tokens, seed=turn)
        yield f"turn {turn}", prompt
        if turn == SIDE_AFTER:
            yield "side", random_tokens(SIDE_TOKENS, seed=100)
        if turn == RETRY_AFTER:
            yield "retry", prompt
        if turn == RESTART_AFTER:
            yield "restart", None


def move_slot(server: Server, action: str) -> None:
    if "--slot-save-path" in server.command:
        server.post(f"/slots/0?action={action}", {"filename": "agent"})


def replay(command: str) -> float:
    print(command, flush=True)
    total_read = 0
    with Server(command) as server:
        server.wait_until_idle()
        began = time.perf_counter()
        for name, prompt in script():
            step_began, read = time.perf_counter(), 0
            if prompt is None:
                move_slot(server, "save")
                server.restart()
                move_slot(server, "restore")
            else:
                read = server.complete(prompt, REPLY_TOKENS).read
            seconds = time.perf_counter() - step_began
            print(f"  {name:8} {seconds:8.2f} s  read {read:5} of {len(prompt or []):5}", flush=True)
            total_read += read
        total = time.perf_counter() - began
    print(f"  {'total':8} {total:8.2f} s  read {total_read:5}", flush=True)
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", required=True, help=f"lockstep serve's command line; {COMMAND_HELP}")
    parser.add_argument("--peer", required=True, action="append", help="the peer's, likewise; may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    ours, peer = math.inf, math.inf
    for _ in range(args.rounds):
        ours = min(ours, replay(args.ours))
        peer = min(peer, *map(replay, args.peer))
    print(f"ours {ours:.2f} s, peer {peer:.2f} s: {ours / peer:.3f} of its time (target: at most {TARGET})")
    return 0 if ours <= TARGET * peer else 1


if __name__ == "__main__":
    sys.exit(main())
