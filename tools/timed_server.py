"""A server that is started from a command line and asked for completions in llama-server's API, for timing."""

import http.client
import json
import random
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
PATIENCE = 1800  # seconds
IDLE_TICKS = 5  # of CPU time in a second, which has 100
COMMAND_HELP = "--host and --port are added, and {dir} stands for a new folder that lasts across the restart"


def random_tokens(count: int, seed: int) -> list[int]:
    """Ids that are ordinary tokens even in the smallest test models."""
    return random.Random(seed).choices(range(32, 250), k=count)


@dataclass(frozen=True)
class Completion:
    tokens: list[int]  # empty if the server does not report them
    read: int  # tokens of the prompt
    seconds: float


class Server:
    def __init__(self, command: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.command = [word.replace("{dir}", self.folder.name) for word in shlex.split(command)]

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.folder.cleanup()

    def start(self) -> None:
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port: int = probe.getsockname()[1]
        log_file = Path(self.folder.name, "log")
        with log_file.open("w") as log:
            self.process = subprocess.Popen([*self.command, "--host", LOOPBACK, "--port", str(self.port)],
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                sys.exit(f"{self.command[0]} did not start:\n{log_file.read_text(errors='replace')[-1000:]}")
            time.sleep(0.1)

    def wait_until_idle(self) -> None:
        """A server may go on loading after it has begun to answer."""
        deadline = time.monotonic() + PATIENCE
        used = -IDLE_TICKS
        while (now := self.cpu_ticks()) >= used + IDLE_TICKS and time.monotonic() < deadline:
            used = now
            time.sleep(1)

    def cpu_ticks(self) -> int:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    def restart(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.start()

    def is_ready(self) -> bool:
        try:
            return self.send("GET", "/health")[0] == 200
        except ConnectionError:
            return False

    def send(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE)
        try:
            data = None if body is None else json.dumps(body)
            connection.request(method, path, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        finally:
            connection.close()

    def post(self, path: str, body: object) -> str:
        status, text = self.send("POST", path, body)
        if status != 200:
            sys.exit(f"{self.command[0]} answered {path} with {status}: {text[:300]}")
        return text

    def complete(self, prompt: list[int], count: int) -> Completion:
        """Streamed, since ik_llama.cpp fails on a whole reply that is not UTF-8, as one of random weights may be."""
        began = time.perf_counter()
        stream = self.post("/completion", {"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": True,
                                           "cache_prompt": True, "stream": True})
        seconds = time.perf_counter() - began
        events = [json.loads(line[6:]) for line in stream.split("\n") if line.startswith("data: {")]
        if not events or events[-1].get("tokens_predicted") != count:
            sys.exit(f"{self.command[0]} did not write {count} tokens: {stream[-300:]}")
        tokens = [token for event in events for token in event.get("tokens", [])]
        return Completion(tokens, events[-1]["timings"]["prompt_n"], seconds)
