"""A conversation with a real model through each official client."""

import json
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import anthropic
import openai
import pytest
from server_process import PROGRAM, Server

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Turn = Callable[[Server, list[Any], bool], tuple[str, int]]  # gives the reply and the tokens that were cached


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    download = subprocess.run([PROGRAM, "pull", "-hf", REPOSITORY], capture_output=True, text=True)
    if download.returncode == 1:
        pytest.skip(f"{REPOSITORY} cannot be downloaded: {download.stderr.strip()}")
    with Server("-hf", REPOSITORY, "-c", 1024, "--temp", 0) as server:
        yield server


def openai_client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused")


def chat_turn(server: Server, messages: list[Any], stream: bool) -> tuple[str, int]:
    completions = openai_client(server).chat.completions
    if stream:
        with completions.stream(model="m", messages=messages, stream_options={"include_usage": True}) as events:
            reply: Any = events.get_final_completion()
    else:
        reply = completions.create(model="m", messages=messages)
    return reply.choices[0].message.content, reply.usage.prompt_tokens_details.cached_tokens


def response_turn(server: Server, messages: list[Any], stream: bool) -> tuple[str, int]:
    responses = openai_client(server).responses
    if stream:
        with responses.stream(model="m", input=messages) as events:
            reply: Any = events.get_final_response()
    else:
        reply = responses.create(model="m", input=messages)
    return reply.output_text, reply.usage.input_tokens_details.cached_tokens


def message_turn(server: Server, messages: list[Any], stream: bool) -> tuple[str, int]:
    client = anthropic.Anthropic(base_url=server.url, api_key="unused")
    if stream:
        with client.messages.stream(model="m", messages=messages, max_tokens=100) as events:
            reply: Any = events.get_final_message()
    else:
        reply = client.messages.create(model="m", messages=messages, max_tokens=100)
    return reply.content[0].text, reply.usage.cache_read_input_tokens


@pytest.mark.parametrize("turn", [chat_turn, response_turn, message_turn])
def test_conversation(server: Server, turn: Turn) -> None:
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    first, _ = turn(server, messages, False)
    assert "Paris" in first
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "And of Italy?"}]
    second, cached = turn(server, messages, True)
    assert "Rome" in second and cached > 40


def test_schema(server: Server) -> None:
    schema = {"type": "object", "properties": {"capital": {"type": "string"}}, "required": ["capital"]}
    reply = openai_client(server).chat.completions.create(
        model="m",
        messages=[{"role": "user", "content": "What is the capital of France? Answer in JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
        max_tokens=60,
    )
    assert "Paris" in json.loads(reply.choices[0].message.content or "")["capital"]
