"""A server that is killed or stopped under load, is short of disk or memory, or loses its model."""

import itertools
import json
import os
import random
import re
import resource
import shutil
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

import pytest
from mishaps import ROUNDS, Disk, completion, drawn, expect_cold_reply, is_writing, signal_when
from server_process import PATIENCE, Server, golden, wait_until

MODEL = ["-m", golden("deepseek4")]
CLIENT_ERRORS = (OSError, HTTPException)
ALL_BUT_ONE = len(completion(0)["prompt"]) - 1
SPARE_BYTES = 2 << 20  # of address space, about what a request takes


@contextmanager
def clients(count: int, step: Callable[[], None]) -> Iterator[None]:
    """Repeats the step in each of some threads, until the server is gone."""

    def repeat() -> None:
        with suppress(*CLIENT_ERRORS):
            while True:
                step()

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(repeat) for _ in range(count)]
        yield
        for client in running:
            client.result()


@contextmanager
def doomed(*arguments: object) -> Iterator[Server]:
    with Server(*arguments) as server:
        try:
            yield server
        finally:
            server.process.kill()
            server.process.wait()


def test_kills_during_cache_writes_lose_nothing_stored(cold: Server, tmp_path: Path) -> None:
    arguments = [*MODEL, "--cache-dir", tmp_path]
    rng, indices = random.Random(3), itertools.count(1)
    with Server(*arguments) as server:
        expect_cold_reply(server, cold, completion(0))
    asked: list[int] = []
    cached: Counter[str] = Counter()
    for remaining in reversed(range(ROUNDS + 1)):
        stored = set(tmp_path.glob("*/*.page")) | set(tmp_path.glob("*/*.end"))
        with doomed(*arguments) as server:
            assert expect_cold_reply(server, cold, completion(0)) == ALL_BUT_ONE
            for index in asked[-2:]:
                tokens = expect_cold_reply(server, cold, completion(index))
                cached["whole" if tokens == ALL_BUT_ONE else "in part" if tokens else "not"] += 1
            # A file that fails its checks would have been deleted.
            assert all(file.exists() for file in stored)

            def ask(server: Server = server) -> None:
                asked.append(next(indices))
                server.json("/completion", completion(asked[-1]))

            if remaining:
                with clients(1, ask):
                    pid = server.process.pid
                    assert signal_when(server.process, signal.SIGKILL, lambda pid=pid: is_writing(pid, tmp_path), rng)
    print(ROUNDS, "kills;", "interrupted prompts were cached", dict(cached))


def test_kills_during_slot_saves_leave_a_whole_state(cold: Server, tmp_path: Path) -> None:
    arguments = [*MODEL, "--slot-save-path", tmp_path, "--cache-disk", 0]
    rng, file = random.Random(4), {"filename": "slot"}
    requests = [completion(slot) | {"id_slot": slot} for slot in (0, 1)]
    states = []
    with Server(*arguments) as server:
        for slot, request in enumerate(requests):
            server.json("/completion", request)
            server.json(f"/slots/{slot}?action=save", file)
            states.append((tmp_path / "slot").read_bytes())
    for _ in range(ROUNDS):
        with doomed(*arguments) as server:
            held = states.index((tmp_path / "slot").read_bytes())
            server.json(f"/slots/{held}?action=restore", file)
            assert expect_cold_reply(server, cold, requests[held]) > 0
            server.json("/completion", requests[1 - held])
            with clients(1, lambda server=server: server.json(f"/slots/{rng.randrange(2)}?action=save", file)):
                pid = server.process.pid
                assert signal_when(server.process, signal.SIGKILL, lambda pid=pid: is_writing(pid, tmp_path), rng)
    assert (tmp_path / "slot").read_bytes() in states


def test_sigterm_under_load_keeps_what_was_answered(cold: Server, tmp_path: Path) -> None:
    arguments = [*MODEL, "--cache-dir", tmp_path, "-np", 3]
    rng, indices = random.Random(5), itertools.count()
    outcomes: Counter[str] = Counter()
    for _ in range(max(1, ROUNDS // 4)):
        answered: dict[int, Any] = {}
        with doomed(*arguments) as server:

            def ask(server: Server = server, answered: dict[int, Any] = answered) -> None:
                index = next(indices)
                streams = index % 2 == 0
                answer = server.ask("/completion", completion(index) | {"stream": streams})
                events = answer.events() if streams and answer.status == 200 else [answer.json()]
                if "error" in events[-1]:
                    assert "stopping" in events[-1]["error"]["message"] and events[-1]["error"]["code"] == 503
                    outcomes["told"] += 1
                    raise ConnectionError
                assert events[-1]["stop"]
                answered[index] = [token for event in events for token in event["completion_probabilities"]]

            with clients(6, ask):
                wanted = rng.randint(1, 6)
                wait_until(lambda answered=answered, wanted=wanted: len(answered) >= wanted)
                assert server.stop() == 0
        with Server(*arguments) as server:
            for index, tokens in answered.items():
                warm = server.json("/completion", completion(index))
                assert tokens == drawn(warm) == drawn(cold.json("/completion", completion(index)))
                assert warm["tokens_cached"] == ALL_BUT_ONE
        outcomes["answered"] += len(answered)
    print(dict(outcomes))


@pytest.mark.parametrize("cause", ["No space left", "Read-only file system"])
def test_a_disk_that_takes_no_writes_still_serves_what_it_has(cold: Server, disk: Disk, cause: str) -> None:
    arguments = [*MODEL, "--cache-dir", disk.path / "cache", "--slot-save-path", disk.path]
    with Server(*arguments) as server:
        expect_cold_reply(server, cold, completion(0))
        server.json("/slots/0?action=save", {"filename": "slot"})
    saved = (disk.path / "slot").read_bytes()
    disk.fill(but=4096) if cause == "No space left" else disk.make_read_only()
    with Server(*arguments) as server:
        assert [expect_cold_reply(server, cold, completion(index)) for index in (1, 0)] == [0, ALL_BUT_ONE]
        refusal = server.ask("/slots/0?action=save", {"filename": "slot"})
        assert refusal.status >= 400 and cause in refusal.text
        assert server.stop() == 0
        assert len(re.findall(f"warning: .* in memory only: .*{cause}", server.log())) == 1
    assert (disk.path / "slot").read_bytes() == saved


def test_a_failed_allocation_gives_no_wrong_token(cold: Server, tmp_path: Path) -> None:
    arguments = [*MODEL, "--cache-dir", tmp_path]
    rng = random.Random(6)
    outcomes: Counter[str] = Counter()
    for index in range(ROUNDS):
        request = completion(index, 400)
        # Further arenas would reserve their address space before the limit is set.
        with Server(*arguments, environment={"MALLOC_ARENA_MAX": "1"}) as server:
            pid = server.process.pid
            if server.is_sanitized():
                pytest.skip("sanitizers end the program when an allocation fails")
            connection = server.send("/health")
            connection.getresponse().read()
            usual = resource.prlimit(pid, resource.RLIMIT_AS)
            resource.prlimit(pid, resource.RLIMIT_AS, (server.address_space() + rng.randrange(SPARE_BYTES), usual[1]))
            try:
                connection.request("POST", "/completion", json.dumps(request))
                response = connection.getresponse()
                reply = json.loads(response.read())
                if response.status == 200:
                    assert drawn(reply) == drawn(cold.json("/completion", request))
                else:
                    assert response.status == 500 and "memory" in reply["error"]["message"]
                resource.prlimit(pid, resource.RLIMIT_AS, usual)
                expect_cold_reply(server, cold, request)
                outcomes[str(response.status)] += 1
            except CLIENT_ERRORS:
                assert server.process.wait(PATIENCE) == 1 and "memory" in server.log(), server.log()
                outcomes["exit"] += 1
            connection.close()
    with Server(*arguments) as server:
        for index in range(ROUNDS):
            expect_cold_reply(server, cold, completion(index, 400))
    print(dict(outcomes))


def test_a_model_that_changes_in_place_serves_and_caches_nothing(tmp_path: Path) -> None:
    model = tmp_path / "model.gguf"
    arguments = ["-m", model, "--cache-dir", tmp_path / "cache"]
    whole = golden("deepseek4").read_bytes()
    rng = random.Random(7)
    outcomes: Counter[str] = Counter()
    for index in range(max(3, ROUNDS // 4)):
        model.write_bytes(whole)
        os.utime(model, (0, 0))  # a clock may be too coarse to tell this write from the next
        with doomed(*arguments) as server:
            if index % 3 == 2:
                with model.open("r+b") as file:
                    file.seek(len(whole) // 2)
                    file.write(bytes(len(whole) // 4))
            else:
                # Within the last page, a cut reads as zeros and raises no signal.
                os.truncate(model, rng.randrange(len(whole)) if index % 3 else len(whole) - 1)
            try:
                answer = server.ask("/completion", completion(index))
                assert answer.status == 500 and re.search("has become shorter|was written to", answer.text)
                assert server.stop() == 0
                outcomes["refused"] += 1
            except CLIENT_ERRORS:
                assert server.process.wait(PATIENCE) == 1 and "has become shorter" in server.log()
                outcomes["exit"] += 1
    assert not list(tmp_path.glob("cache/*/*.page"))
    print(dict(outcomes))


def test_a_model_may_be_replaced_by_renaming(cold: Server, tmp_path: Path) -> None:
    model = shutil.copy(golden("deepseek4"), tmp_path / "model.gguf")
    with Server("-m", model) as server:
        os.rename(shutil.copy(golden("llama"), tmp_path / "other.gguf"), model)
        expect_cold_reply(server, cold, completion(0))
