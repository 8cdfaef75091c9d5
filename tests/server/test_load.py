"""Many clients at once, on a model with random weights. LOCKSTEP_SOAK sets the number of requests in the soak."""

import json
import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samples import CHAT_TOOLS, SCHEMA
from scripted_model import CHAT_FORMAT
from server_process import Server, golden, wait_until

CONTEXT = 2048
MODEL = ["-m", golden("deepseek4"), "-c", CONTEXT, *CHAT_FORMAT]
# Too little to keep everything, in memory and on disk.
CROWDED = ["-np", 8, "-b", 96, "-t", 2, "--cache-ram", 1, "--cache-disk", 2]
CHAT, TEXT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
TEXT_KEYS = {"text", "content", "reasoning_content", "thinking", "arguments", "delta"}


@dataclass
class Known:
    path: str
    body: dict[str, Any]
    text: str = ""


def text_in(value: Any, key: str = "") -> str:
    """All that the model wrote, in order, in a reply or the events of any API."""
    if isinstance(value, list):
        return "".join(text_in(item, key) for item in value)
    if not isinstance(value, dict):
        return value if isinstance(value, str) and key in TEXT_KEYS else ""
    if str(value.get("type")).startswith("response.") and "delta" not in value:
        return ""
    return "".join(text_in(value[name], name) for name in sorted(value, key=lambda name: name != "reasoning_content"))


def known_requests(count: int) -> list[Known]:
    """Seeded requests that share beginnings, each with its reply when read from nothing, alone."""
    rng = random.Random(5)

    def words(most: int) -> str:
        return "".join(rng.choices("abcdefgh the ", k=rng.randint(1, most)))

    systems = [words(400) for _ in range(4)]
    requests = []
    for index in range(count):
        path = [CHAT, TEXT, RESPONSES, MESSAGES, "/completion"][index % 5]
        system, turns = rng.choice(systems), [{"role": "user", "content": words(60)}]
        body: dict[str, Any] = {"seed": index, "max_tokens": rng.randint(4, 24), "temperature": 1}
        if path == CHAT:
            shape = {"response_format": {"type": "json_object", "schema": SCHEMA}, "reasoning_effort": "none"}
            body |= {"messages": [{"role": "system", "content": system}, *turns]} | rng.choice([{}, shape])
        elif path == RESPONSES:
            body |= {"instructions": system, "input": turns}
        elif path == MESSAGES:
            body |= {"system": system, "messages": turns}
        else:
            body |= {"prompt": system + words(60), "ignore_eos": True}
        requests.append(Known(path, body))
    with Server(*MODEL, "-np", 1, "--cache-ram", 0, "--cache-disk", 0) as cold:
        for known in requests:
            known.text = text_in(cold.json(known.path, known.body | {"cache_prompt": False}))
        assert cold.metric("cached_tokens_total") == 0
    assert len({known.text for known in requests}) > count * 3 // 4
    return requests


def check(server: Server, known: Known, stream: bool) -> None:
    answer = server.ask(known.path, known.body | {"stream": stream})
    assert answer.status == 200, answer.text
    assert text_in(answer.events() if stream else answer.json()) == known.text


def leave_early(server: Server, known: Known, rng: random.Random) -> None:
    stream = rng.random() < 0.7
    connection = server.send(known.path, known.body | {"stream": stream, "return_progress": True})
    if stream:
        with connection.getresponse() as response:
            for _ in range(rng.randrange(12)):
                response.readline()
    connection.close()


def send_damaged(server: Server, known: Known, rng: random.Random) -> None:
    """Puts a value of the wrong kind somewhere in a request, which some places tolerate."""
    body = json.loads(json.dumps(known.body | {"tools": CHAT_TOOLS[1:] if rng.random() < 0.1 else []}))
    parent, key = body, rng.choice([key for key in body if key != "max_tokens"])
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.7:
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    parent[key] = rng.choice([None, -1, 2**64, 1e300, 0.5, True, "", "\0", [], [[]], [None], {}, {"type": 1}])
    answer = server.ask(known.path, body)
    assert answer.status == 200 or (answer.status == 400 and answer.json()["error"]["message"]), (body, answer.text)


def send_bad(server: Server, known: Known, rng: random.Random) -> None:
    text = json.dumps(known.body).encode()
    path, body, headers, status = rng.choice(
        [
            (known.path, text[: rng.randrange(len(text))], {}, 400),
            (known.path, rng.randbytes(200), {}, 400),
            (known.path, b"[" * 1000, {}, 400),
            (known.path, known.body | {"n": 2}, {}, 400),
            (known.path, known.body, {"Origin": "https://other.test"}, 403),
            (known.path + "/x", known.body, {}, 404),
            (TEXT, {"prompt": [5] * (CONTEXT + 1)}, {}, 400),
            (TEXT, {"prompt": [10**6]}, {}, 400),
        ]
    )
    assert server.ask(path, body, headers).status == status


def break_off(server: Server, known: Known) -> None:
    server.send(known.path, b'{"prompt": ', {"Content-Length": "100"}).close()


def test_32_clients_get_their_cold_replies() -> None:
    requests = known_requests(32)
    together = threading.Barrier(len(requests))
    with Server(*MODEL, *CROWDED) as server:

        def be_client(index: int) -> None:
            rng = random.Random(index)
            together.wait()
            for _ in range(2):
                for _ in range(rng.randrange(3)):
                    leave_early(server, rng.choice(requests), rng)
                check(server, requests[index], rng.random() < 0.5)

        with ThreadPoolExecutor(len(requests)) as pool:
            list(pool.map(be_client, range(len(requests))))
        assert server.metric("cached_tokens_total") > 0 and server.metric("requests_cancelled_total") > 0
        assert server.metric("ram_cache_entries") < len(requests)


def resources(server: Server) -> dict[str, int]:
    process = Path("/proc", str(server.process.pid))
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    return {"kib": int(status["VmRSS"]), "threads": int(status["Threads"]), "files": len(os.listdir(process / "fd"))}


def test_soak() -> None:
    total = int(os.environ.get("LOCKSTEP_SOAK", "300"))
    requests = known_requests(40)
    with Server(*MODEL, *CROWDED) as server:
        at_start = resources(server)

        def send_one(index: int) -> None:
            rng = random.Random(index)
            known, kind = rng.choice(requests), rng.random()
            if kind < 0.5:
                check(server, known, rng.random() < 0.5)
            elif kind < 0.6:
                leave_early(server, known, rng)
            elif kind < 0.75:
                send_damaged(server, known, rng)
            elif kind < 0.9:
                send_bad(server, known, rng)
            elif kind < 0.93:
                break_off(server, known)
            else:
                assert server.ask(rng.choice(["/health", "/props", "/slots", "/metrics", "/v1/models"])).status == 200

        def is_as_at_start() -> bool:
            now = resources(server)
            return now["threads"] <= at_start["threads"] and now["files"] <= at_start["files"]

        resident = []
        with ThreadPoolExecutor(16) as pool:
            for quarter in range(4):
                list(pool.map(send_one, range(quarter * total // 4, (quarter + 1) * total // 4)))
                server.wait_until_idle()
                wait_until(is_as_at_start)
                resident.append(resources(server)["kib"])
                print(f"after {(quarter + 1) * total // 4} requests: {resources(server)}; at the start: {at_start}")
        # The first quarter fills the caches and the allocator's pools.
        # A sanitizer holds on to freed memory, and ASan looks for leaks itself when the server stops.
        assert server.is_sanitized() or resident[-1] - resident[0] < 16 * 1024
