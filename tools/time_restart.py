#!/usr/bin/env python3
"""Time the first token of a long prompt on a cold server, and again after a restart.

Loading the model is not counted. Exits 1 if the second time is 5% of the first or more, or if the token differs.
"""

import argparse
import sys

from timed_server import COMMAND_HELP, Server, random_tokens

TARGET = 0.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help=f"lockstep serve's command line, with --cache-dir {{dir}}; {COMMAND_HELP}")
    parser.add_argument("--tokens", type=int, default=4096)
    args = parser.parse_args()

    prompt = random_tokens(args.tokens, seed=0)
    with Server(args.command) as server:
        cold = server.complete(prompt, 1)
        print(f"cold:      {cold.seconds:8.3f} s, {cold.read} tokens read", flush=True)
        if cold.read != args.tokens:
            sys.exit("the server was not cold; give it --cache-dir {dir}")
        server.restart()
        warm = server.complete(prompt, 1)
    print(f"restarted: {warm.seconds:8.3f} s, {warm.read} tokens read")
    if warm.tokens != cold.tokens:
        sys.exit(f"the first token was {cold.tokens}, and is now {warm.tokens}")
    share = warm.seconds / cold.seconds
    print(f"{share:.2%} of the cold time (target: under {TARGET:.0%})")
    return 0 if share < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
