#!/usr/bin/env python3
"""Replay one scripted agent conversation on Lockstep and on a peer, and print both times and their ratio.

The script is a long system prompt, twelve tool turns, a side request, a retry and a restart. Prompts are token ids, the
same for both servers: each turn's history holds a scripted call in place of the reply, as when a client drops the
reasoning and writes the call anew. A server with --slot-save-path saves slot 0 before the restart and restores it
after.

Both engines repack their weights: ik_llama.cpp before it answers, and Lockstep once it has nothing else to do. So each
start waits until the server is idle, and two times are given: that of the requests, and that with the two starts.
Exits 1 if Lockstep's requests take more than half the time of the peer's best command line.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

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


def move_slot(server: Server, action: str) -> float:
    if "--slot-save-path" not in server.command:
        return 0.0
    began = time.perf_counter()
    server.post(f"/slots/0?action={action}", {"filename": "agent"})
    return time.perf_counter() - began


class Times(NamedTuple):
    requests: float
    with_starts: float


def replay(command: str) -> Times:
    print(command, flush=True)
    total, total_read = 0.0, 0
    began = time.perf_counter()
    with Server(command) as server:
        server.wait_until_idle()
        for name, prompt in script():
            if prompt is None:
                seconds, read = move_slot(server, "save"), 0
                server.restart()
                server.wait_until_idle()
                seconds += move_slot(server, "restore")
            else:
                completion = server.complete(prompt, REPLY_TOKENS)
                seconds, read = completion.seconds, completion.read
            print(f"  {name:8} {seconds:8.2f} s  read {read:5} of {len(prompt or []):5}", flush=True)
            total += seconds
            total_read += read
        with_starts = time.perf_counter() - began
    print(f"  {'total':8} {total:8.2f} s  read {total_read:5}", flush=True)
    return Times(total, with_starts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ours", required=True, help=f"lockstep serve's command line; {COMMAND_HELP}")
    parser.add_argument("--peer", required=True, action="append", help="the peer's, likewise; may be repeated")
    args = parser.parse_args()

    ours = replay(args.ours)
    peer = min(replay(command) for command in args.peer)
    for name, own, other in zip(("requests", "with starts"), ours, peer, strict=True):
        print(f"{name}: ours {own:.2f} s, peer {other:.2f} s: {own / other:.2f} of its time")
    print(f"The target is at most {TARGET}.")
    return 0 if ours.requests <= TARGET * peer.requests else 1


if __name__ == "__main__":
    sys.exit(main())
