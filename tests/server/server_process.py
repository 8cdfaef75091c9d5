"""A `lockstep serve` of the tests' own, and plain HTTP to it."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("LOCKSTEP_PROGRAM", str(ROOT / "build/bin/lockstep"))
PATIENCE = 120  # seconds, for anything that takes a moment on an idle machine


def golden(name: str) -> Path:
    return ROOT / "tests/golden" / name / "model.gguf"


def wait_until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)

    def events(self) -> list[Any]:
        return list(events_in(iter(self.text.split("\n"))))


def events_in(lines: Iterator[str]) -> Iterator[Any]:
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


class Server:
    """Takes a free port and a cache folder of its own. Leaving a `with` block checks that it stops cleanly."""

    def __init__(
        self,
        *arguments: object,
        wait: bool = True,
        environment: dict[str, str] | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.log_file = Path(self.folder.name, "log")
        command = [PROGRAM, "serve", "--port", "0", "-t", "1", "--cache-dir", f"{self.folder.name}/cache", *arguments]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*launcher, *map(str, command)], stderr=log, env=os.environ | (environment or {})
            )
        try:
            self.port = int(self.wait_for_log(r"listening on \S+:(\d+)\n")[1])
            self.url = f"http://127.0.0.1:{self.port}"
            if wait:
                self.wait_for_log("ready: ")
        except BaseException:
            self.process.kill()
            raise

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.process.returncode is None:
                assert self.stop() == 0, self.log()[-2000:]
        finally:
            self.process.kill()
            self.folder.cleanup()

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def log(self) -> str:
        return self.log_file.read_text()

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            assert self.process.poll() is None, self.log()
            return re.search(pattern, self.log())

        return wait_until(find)

    def send(self, path: str, body: Any = None, headers: dict[str, str] | None = None, method: str = "") -> Any:
        """The connection, with the request sent. A dict goes as JSON and an iterator in chunks."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def ask(self, path: str, body: Any = None, headers: dict[str, str] | None = None, method: str = "") -> Answer:
        connection = self.send(path, body, headers, method)
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def json(self, path: str, body: Any = None) -> Any:
        answer = self.ask(path, body)
        assert answer.status == 200, answer.text
        return answer.json()

    def address_space(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGESIZE")

    def is_sanitized(self) -> bool:
        return self.address_space() > 1 << 40

    def metric(self, name: str) -> float:
        return float(re.findall(rf"^\w+:{name} (\S+)$", self.ask("/metrics").text, re.MULTILINE)[0])

    def wait_until_idle(self) -> None:
        wait_until(lambda: self.metric("requests_processing") + self.metric("requests_deferred") == 0)
