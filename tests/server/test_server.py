"""The command, llama-server's own endpoints, and what happens to connections."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import pytest
from samples import CONTEXT, GREETING, HELLO, TOO_LONG
from scripted_model import CHAT_FORMAT, write_scripted_model
from server_process import PATIENCE, PROGRAM, Server, events_in, golden, wait_until

LLAMA_SERVER = (
    "--model M --n-gpu-layers 0 --ctx-size 16384 --no-mmap --temp 0.6 --cache-type-k q4_0 --threads 8 --predict 16384 "
    "--batch-size 4096 --no-kv-offload --split-mode layer --fit off"
)
IK_LLAMA = (
    "--alias A --model M -rtr -ctk q8_0 -mla 2 -fa -amb 512 -fmoe --n-gpu-layers 63 --override-tensor exps=CPU "
    "--parallel 1 --numa numactl"
)
ENDLESS = {"prompt": "a", "ignore_eos": True, "temperature": 1, "top_k": 0, "min_p": 0}
LONG_CONTEXT = 1 << 20  # which ENDLESS does not fill in an hour
CHATS = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": HELLO},
    "/completion": {"prompt": "Hello"},
}


def failure(*arguments: object) -> tuple[int, str]:
    command = [PROGRAM, "serve", "--port", "0", "--cache-disk", "0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    return result.returncode, result.stderr


def occupy(server: Server) -> Any:
    connection = server.send("/completion", ENDLESS)
    wait_until(lambda: server.metric("requests_processing") == 1)
    return connection


@pytest.mark.parametrize(
    ("line", "ignored"),
    [
        (LLAMA_SERVER, ["--no-mmap", "--split-mode", "--fit"]),
        (IK_LLAMA, ["-rtr", "-mla", "-fa", "-amb", "-fmoe", "--numa"]),
        ("-m M -fa on --jinja --fit", ["-fa", "--jinja", "--fit"]),
    ],
)
def test_other_servers_command_lines_start_it(line: str, ignored: list[str]) -> None:
    with Server(*[golden("deepseek2-v3") if word == "M" else word for word in line.split()]) as server:
        assert server.json("/health") == {"status": "ok"}
        assert server.json("/v1/completions", ENDLESS | {"max_tokens": 3})["usage"]["completion_tokens"] == 3
        notes = [names.split(",") for names in re.findall(r"^(\S+) is ignored: ", server.log(), re.MULTILINE)]
        assert len(notes) == len(ignored) and all(any(flag in names for names in notes) for flag in ignored)


def test_flags_set_the_defaults() -> None:
    flags = ["--temp", 1.5, "--top-k", 0, "--seed", 7, "-n", 12, "--ignore-eos", "-a", "mine"]
    with Server("-m", golden("llama"), *flags) as server:
        spelled_out = {"temperature": 1.5, "top_k": 0, "seed": 7, "n_predict": 12}
        reply = server.json("/completion", {"prompt": "a"})
        assert (reply["model"], len(reply["tokens"])) == ("mine", 12)
        assert reply["tokens"] == server.json("/completion", {"prompt": "a"} | spelled_out)["tokens"]
        assert reply["tokens"] != server.json("/completion", {"prompt": "a", "seed": 8})["tokens"]
        assert server.json("/props")["default_generation_settings"]["params"].items() >= spelled_out.items()


@pytest.mark.parametrize(("device", "budget"), [("none", "--ram"), ("sim0", "--vram")])
def test_it_runs_as_many_requests_as_fit(device: str, budget: str) -> None:
    def plan(*flags: object) -> Any:
        with Server("-m", golden("deepseek2-q4km"), "-c", 32768, "-b", 32, "-dev", device, *flags) as server:
            props = server.json("/props")
            assert props["total_slots"] == props["placement"]["sequences"]
            return props["placement"]

    assert plan()["sequences"] == 4
    for count in [1, 2]:
        asked = plan("-np", count, "-ngl", "all")["devices"][-1]
        fitted = plan(budget, asked["total_bytes"], "-ngl", "all")
        assert (fitted["sequences"], fitted["devices"][-1]["experts_bytes"]) == (count, asked["experts_bytes"])


def test_bad_starts_are_explained(talker: Server) -> None:
    for arguments, status, words in [
        (["--port", talker.port], 1, f"port {talker.port} of 127.0.0.1 is in use"),
        (["--top-p", 3], 1, "top.p"),
        (["--chat-format", "morse"], 1, "morse"),
        ([*CHAT_FORMAT, "--reasoning-effort", "utmost"], 1, "effort is 'utmost'"),
        (["--slot-save-path", golden("llama")], 1, "not a folder"),
        (["--api-key", ""], 2, "empty"),
        (["--lora", "x"], 2, "--lora"),
    ]:
        code, message = failure("-m", golden("llama"), *arguments)
        assert code == status and re.search(words, message), message


def test_a_model_without_a_chat_format_still_completes(talker_file: Path, tmp_path: Path) -> None:
    file = tmp_path / "plain.gguf"
    file.write_bytes(talker_file.read_bytes().replace(b"User", b"Resu").replace(b"DSML", b"LMSD"))
    with Server("-m", file) as server:
        assert server.json("/v1/completions", {"prompt": "</think>"})["choices"][0]["text"] == GREETING
        assert "--chat-format" in server.ask("/v1/chat/completions", {"messages": HELLO}).json()["error"]["message"]


def test_completion(talker: Server) -> None:
    whole = talker.json("/completion", {"prompt": "</think>", "stop": [" Good"], "n_probs": 2})
    assert (whole["content"], whole["stop_type"], whole["stopping_word"]) == (GREETING[:-9], "word", " Good")
    assert whole["completion_probabilities"][0]["top_logprobs"][0]["token"] == "Hello"
    request = {"prompt": "progress</think>", "stream": True, "return_progress": True, "timings_per_token": True}
    events = talker.ask("/completion", request).events()
    assert "".join(event["content"] for event in events) == GREETING
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]
    assert events[0]["prompt_progress"]["total"] == events[-1]["timings"]["prompt_n"] == 9
    assert events[-2]["timings"]["predicted_n"] == 6
    error = talker.ask("/completion", {"prompt": TOO_LONG}).json()["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == ("exceed_context_size_error", 4097, CONTEXT)


def test_megabytes_of_prompt_are_refused_by_a_bound_on_their_tokens(talker: Server) -> None:
    text = "xy " * 400_000
    exact = len(talker.ask("/tokenize", {"content": text[:3000]}).json()["tokens"]) * 400
    error = talker.ask("/completion", {"prompt": text}).json()["error"]
    assert error["type"] == "exceed_context_size_error" and CONTEXT < error["n_prompt_tokens"] < exact
    error = talker.ask("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert talker.ask("/v1/responses", {"input": text, "stream": True}).events()[-1]["type"] == "response.failed"


def test_drafts_are_counted_and_change_no_reply() -> None:
    # The penalty makes random weights repeat themselves.
    request = {"prompt": "Hello", "n_predict": 80, "seed": 1, "presence_penalty": -6, "ignore_eos": True, "n_probs": 2}
    with Server("-m", golden("deepseek4"), "--spec-type", "none") as server:
        plain = server.ask("/completion", request).json()
    with Server("-m", golden("deepseek4"), "--draft-p-min", "0") as server:
        drafted = server.ask("/completion", request).json()
        metrics = server.ask("/metrics").text
    assert drafted["completion_probabilities"] == plain["completion_probabilities"]
    assert plain["timings"]["draft_n"] == 0 < drafted["timings"]["draft_n_accepted"] < drafted["timings"]["draft_n"]
    assert f"lockstep:drafted_tokens_total {drafted['timings']['draft_n']}\n" in metrics
    assert f"lockstep:accepted_tokens_total {drafted['timings']['draft_n_accepted']}\n" in metrics


def test_chat_streams_carry_progress_and_timings(talker: Server) -> None:
    events = talker.ask("/v1/chat/completions", {"messages": HELLO, "stream": True, "return_progress": True}).events()
    timings = events[-1]["timings"]
    assert events[1]["prompt_progress"]["total"] == timings["cache_n"] + timings["prompt_n"]
    assert timings["predicted_per_second"] > 0


def test_tokenize_and_back(talker: Server) -> None:
    tokens = talker.json("/tokenize", {"content": "é<｜User｜>", "with_pieces": True})["tokens"]
    assert [token["piece"] for token in tokens] == [[0xC3], [0xA9], "<｜User｜>"]
    ids = [token["id"] for token in tokens]
    assert talker.json("/detokenize", {"tokens": ids}) == {"content": "é<｜User｜>"}
    assert talker.json("/detokenize", {"tokens": ids[:1]}) == {"content": "\ufffd"}
    assert len(talker.json("/tokenize", {"content": "<｜User｜>", "parse_special": False})["tokens"]) == 12
    assert talker.ask("/detokenize", {"tokens": [10**6]}).status == 400


def test_props_and_metrics(talker: Server) -> None:
    props = talker.json("/props")
    assert props["default_generation_settings"]["n_ctx"] == CONTEXT
    assert props["placement"]["devices"][0]["weights_bytes"] > 0
    before = talker.metric("tokens_predicted_total")
    talker.json("/completion", ENDLESS | {"n_predict": 5})
    wait_until(lambda: talker.metric("tokens_predicted_total") == before + 5)
    assert (talker.ask("/nowhere").status, talker.ask("/completion").status) == (404, 405)


def test_slots_move_between_servers(tmp_path: Path) -> None:
    arguments = ["-m", golden("deepseek4"), "--slot-save-path", tmp_path, "--cache-disk", 0]
    request = {"prompt": list(range(3, 203)), "n_predict": 8, "seed": 1, "ignore_eos": True, "id_slot": 1}
    with Server(*arguments) as server:
        cold = server.json("/completion", request)
        saved = server.json("/slots/1?action=save", {"filename": "my chat.bin"})
        assert saved["n_written"] == (tmp_path / "my chat.bin").stat().st_size
        assert server.json("/slots/1?action=erase", {})["n_erased"] >= 200
        assert server.json("/slots")[1]["n_tokens"] == 0
    with Server(*arguments) as server:
        assert server.json("/slots/1?action=restore", {"filename": "my chat.bin"})["n_restored"] == saved["n_saved"]
        longer = server.json("/completion", request | {"prompt": request["prompt"] + cold["tokens"]})
        assert longer["tokens_cached"] >= 200
        shutil.copy(__file__, tmp_path / "other")
        for path, name in [("1?action=restore", "other"), ("99?action=save", "a"), ("x?action=save", "a"), ("1", "a")]:
            assert server.ask(f"/slots/{path}", {"filename": name}).status == 400


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_the_cache_on_disk(tmp_path: Path, number: int) -> None:
    arguments = ["-m", golden("deepseek4"), "--cache-dir", tmp_path / "cache"]
    request = {"prompt": [3 + i % 250 for i in range(600)], "n_predict": 8, "seed": 1}
    with Server(*arguments) as server:
        cold = server.json("/completion", request)
        assert server.stop(number) == 0
    with Server(*arguments) as server:
        warm = server.json("/completion", request)
        assert (warm["tokens"], warm["tokens_cached"]) == (cold["tokens"], 599)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(talker_file: Path, stream: bool) -> None:
    with Server("-m", talker_file, "-c", LONG_CONTEXT, "-np", 1) as server:
        running = occupy(server)
        waiting = server.send("/completion", ENDLESS | {"stream": stream})
        wait_until(lambda: server.metric("requests_deferred") == 1)
        waiting.close()
        wait_until(lambda: server.metric("requests_deferred") == 0)
        running.close()
        wait_until(lambda: server.metric("requests_cancelled_total") == 2)


def test_a_full_queue_refuses(talker_file: Path) -> None:
    with Server("-m", talker_file, "-c", LONG_CONTEXT, "-np", 1, "--queue", 0, *CHAT_FORMAT) as server:
        running = occupy(server)
        answers = [server.ask(path, body | {"stream": True}) for path, body in CHATS.items()]
        assert [(each.status, each.headers["Retry-After"]) for each in answers] == [
            (status, "1") for status in (503, 503, 529, 503)
        ]
        running.close()


def test_silent_streams_are_kept_alive_and_fail_in_their_own_shape(talker_file: Path) -> None:
    with Server("-m", talker_file, "-c", LONG_CONTEXT, "-np", 1, "--sse-ping-interval", 0.03, *CHAT_FORMAT) as server:
        running = occupy(server)
        streams = [server.send(path, body | {"stream": True}).getresponse() for path, body in CHATS.items()]
        signs = [b": keep-alive\n", b"event: response.in_progress\n", b"event: ping\n", b": keep-alive\n"]
        for stream, sign in zip(streams, signs, strict=True):
            for _ in range(3):
                assert sign in iter(stream.readline, b"")
        assert streams[0].readline() == signs[0], "a blank line would be an empty event"
        assert server.stop() == 0
        chat, response, message, llama = (list(events_in(map(bytes.decode, stream)))[-1] for stream in streams)
        assert chat["error"]["type"] == "server_error"
        assert (response["type"], response["response"]["status"]) == ("response.failed", "failed")
        assert response["response"]["error"]["code"] == "server_error"
        assert (message["type"], message["error"]["type"]) == ("error", "api_error")
        assert llama["error"]["code"] == json.load(running.getresponse())["error"]["code"] == 503


def test_health_fails_with_the_requests_once_the_file_has_changed(tmp_path: Path) -> None:
    file = write_scripted_model(tmp_path / "m.gguf", [], [b"ab"])
    with Server("-m", file, "-c", 64) as server:
        assert server.ask("/health").status == 200
        file.touch()
        health = server.ask("/health")
        assert health.status == server.ask("/completion", {"prompt": "a"}).status == 500
        assert "has changed" in health.text and file.name not in health.text


def test_the_files_sampling_comes_between_the_flags_and_the_defaults(tmp_path: Path) -> None:
    def defaults(*flags: object, **sampling: float) -> Any:
        with Server("-m", write_scripted_model(tmp_path / "m.gguf", [], [b"ab"], **sampling), *flags) as server:
            assert ("general.sampling" in server.log()) == (sampling["top_p"] > 1)
            values = server.json("/props")["default_generation_settings"]["params"]
        return [values[name] for name in ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "repeat_last_n")]

    advice = {"temp": 0.5, "top_k": 7, "top_p": 0.25, "penalty_repeat": 1.5, "penalty_last_n": 9}
    assert defaults("--top-k", 40, **advice) == pytest.approx([0.5, 40, 0.25, 0.05, 1.5, 9])
    assert defaults(temp=0.5, top_p=3) == pytest.approx([0.8, 40, 0.95, 0.05, 1, 64])
