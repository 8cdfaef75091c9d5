"""Chat, completions and responses, through OpenAI's own client."""

import json
import math
from pathlib import Path
from typing import Any

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response
from samples import (
    CALLS,
    CHAT_TOOLS,
    CONTEXT,
    GREETING,
    GREETING_PIECES,
    HELLO,
    PREAMBLE,
    REASONING,
    SCHEMA,
    TIME,
    TOO_LONG,
    WEATHER,
    agent_chat,
    fits_schema,
)
from scripted_model import CHAT_FORMAT, write_scripted_model
from server_process import Server

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions
both_ways = pytest.mark.parametrize("stream", [False, True])
RESPONSE_TOOLS = [{"type": "function", "strict": False, **function} for function in (WEATHER, TIME)]
HTTP = openai.DefaultHttpxClient(trust_env=False)


def client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0, http_client=HTTP)


def chat(server: Server, stream: bool, **request: Any) -> Any:
    request = {"model": "any", "messages": HELLO, "reasoning_effort": "none"} | request
    if not stream:
        return ChatCompletion.model_validate(client(server).chat.completions.create(**request).to_dict())
    state = ChatCompletionStreamState()
    for chunk in client(server).chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict()))
    return state.current_completion_snapshot


def respond(server: Server, stream: bool, **request: Any) -> Response:
    request = {"model": "any", "input": "Hello", "reasoning": {"effort": "none"}} | request
    if not stream:
        return Response.model_validate(client(server).responses.create(**request).to_dict())
    with client(server).responses.stream(**request) as events_stream:
        events: list[Any] = list(events_stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    finished = [event.item for event in events if event.type == "response.output_item.done"]
    assert [item.id for item in finished] == [item.id for item in response.output]
    for item in finished:
        text = "".join(event.delta for event in events if event.type.endswith(".delta") and event.item_id == item.id)
        fields = item.to_dict()
        assert text == (item.content[0].text if "content" in fields else fields.get("arguments", fields.get("input")))
    return response


def calls_of(message: Any) -> list[tuple[str, Any]]:
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]


def test_models_give_the_context(talker: Server) -> None:
    [model] = client(talker).models.list()
    assert (model.id, model.to_dict()["context_length"]) == ("talker", CONTEXT)
    assert client(talker).models.retrieve("some/name").id == "talker"


@both_ways
def test_chat_keeps_reasoning_apart(talker: Server, stream: bool) -> None:
    reply = chat(talker, stream, reasoning_effort="high", user="me", store=False, extra_body={"unheard_of": [1]})
    choice = reply.choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == (REASONING, GREETING)
    assert choice.finish_reason == "stop"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 2
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    again = chat(talker, stream, reasoning_effort="high").usage
    assert again.prompt_tokens_details.cached_tokens == again.prompt_tokens - 1


@pytest.mark.parametrize("on", [False, True])
def test_every_spelling_of_the_thinking_switch(talker: Server, on: bool) -> None:
    for switch in [
        {"thinking": {"type": "enabled" if on else "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": on}},
        {"chat_template_kwargs": {"thinking": on}},
        {"chat_template_kwargs": {"thinking_mode": "thinking" if on else "chat"}},
        {"reasoning": {"effort": "low" if on else "none"}},
    ]:
        message = chat(talker, False, reasoning_effort=None, extra_body=switch).choices[0].message
        assert message.to_dict().get("reasoning_content") == (REASONING if on else None)


@both_ways
def test_chat_stops_at_strings_and_limits(talker: Server, stream: bool) -> None:
    stopped = chat(talker, stream, stop=["never", "odby"]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == (GREETING.removesuffix("odbye."), "stop")
    cut = chat(talker, stream, max_completion_tokens=2).choices[0]
    assert (cut.message.content, cut.finish_reason) == ("Hello, \ufffd", "length")
    assert chat(talker, stream, max_tokens=0).choices[0].message.content == GREETING
    assert not chat(talker, stream, extra_body={"n_predict": 0}).choices[0].message.content


@both_ways
def test_chat_log_probabilities(talker: Server, stream: bool) -> None:
    scores = chat(talker, stream, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [bytes(score.bytes) for score in scores] == GREETING_PIECES
    for score in scores:
        assert [math.exp(other.logprob) for other in score.top_logprobs] == pytest.approx([1, 0, 0], abs=1e-4)
        assert score.logprob == score.top_logprobs[0].logprob


@both_ways
def test_chat_tool_calls(caller: Server, stream: bool) -> None:
    choice = chat(caller, stream, tools=CHAT_TOOLS).choices[0]
    assert (choice.message.content, calls_of(choice.message), choice.finish_reason) == (PREAMBLE, CALLS, "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert calls_of(chat(caller, stream, tools=CHAT_TOOLS, parallel_tool_calls=False).choices[0].message) == CALLS[:1]
    assert chat(caller, stream, tools=CHAT_TOOLS, max_tokens=4).choices[0].finish_reason == "length"


@both_ways
def test_chat_masks(babbler: Server, stream: bool) -> None:
    forced = chat(babbler, stream, tools=CHAT_TOOLS, tool_choice={"type": "function", "function": {"name": "weather"}})
    [(name, arguments)] = calls_of(forced.choices[0].message)
    assert name == "weather" and fits_schema(arguments)
    shape = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": SCHEMA, "strict": True}}
    assert fits_schema(json.loads(chat(babbler, stream, response_format=shape).choices[0].message.content))


def test_a_schema_leaves_room_for_calls(talker: Server) -> None:
    shape = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": SCHEMA}}
    request = {"tools": CHAT_TOOLS[:1], "response_format": shape, "parallel_tool_calls": False}
    messages = [chat(talker, False, seed=seed, **request).choices[0].message for seed in range(16)]
    assert {bool(message.tool_calls) for message in messages} == {False, True}
    assert all(fits_schema(calls_of(each)[0][1] if each.tool_calls else json.loads(each.content)) for each in messages)


def test_chat_is_the_models_prompt(talker: Server) -> None:
    prompt = "<｜begin▁of▁sentence｜>Be kind.<｜User｜>One\n\nTwo<｜Assistant｜></think>"
    length = talker.json("/completion", {"prompt": prompt})["tokens_evaluated"]
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    messages = [{"role": "developer", "content": "Be kind."}, {"role": "user", "content": parts}]
    usage = chat(talker, False, messages=messages).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (length, length - 1)


@both_ways
def test_overflow_is_named(talker: Server, stream: bool) -> None:
    with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CONTEXT} tokens") as refusal:
        chat(talker, stream, messages=[{"role": "user", "content": TOO_LONG}])
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"n": 2}, "n is 2"),
        ({"logit_bias": {"7": 1}}, "logit_bias"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}, "image"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, r"messages\[0\].role"),
        ({"messages": []}, "at least one message"),
        ({"temperature": "warm"}, "temperature must be a number"),
        ({"messages": [{"role": "assistant", "content": "{"}], "response_format": {"type": "json_object"}}, "continue"),
        ({"top_p": 7}, "top.p"),
        ({"tools": CHAT_TOOLS, "tool_choice": {"type": "function", "function": {"name": "absent"}}}, "absent"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "schema is required"),
    ],
)
def test_chat_refuses_by_name(talker: Server, fields: dict[str, Any], words: str) -> None:
    with pytest.raises(openai.BadRequestError, match=words):
        chat(talker, True, **fields)


def test_completions(talker: Server) -> None:
    create = client(talker).completions.create
    whole = create(model="any", prompt="</think>", logprobs=2)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (GREETING, "stop")
    assert whole.choices[0].logprobs.text_offset[:3] == [0, 5, 7]
    ids = talker.json("/tokenize", {"content": "ab</think>"})["tokens"]
    chunks = create(model="any", prompt=ids, stream=True, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "ab</think>" + GREETING
    endless = create(model="any", prompt=ids, max_tokens=20, extra_body={"ignore_eos": True}).usage
    assert (endless.completion_tokens, endless.prompt_tokens_details.cached_tokens) == (20, 2)
    with pytest.raises(openai.BadRequestError, match="2 prompts"):
        create(model="any", prompt=["a", "b"])


@both_ways
def test_response_items(caller: Server, stream: bool) -> None:
    response = respond(caller, stream, tools=RESPONSE_TOOLS, reasoning={"effort": "high", "summary": "auto"})
    reasoning, _, *calls = response.output
    assert (response.status, reasoning.content[0].text, response.output_text) == ("completed", REASONING, PREAMBLE)
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS

    # What came out goes back in, and only what follows the first prompt is read.
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Dry."} for call in calls]
    history = HELLO + [item.to_dict() for item in response.output] + results
    second = respond(caller, stream, tools=RESPONSE_TOOLS, reasoning={"effort": "high"}, input=history)
    assert second.usage.input_tokens_details.cached_tokens >= response.usage.input_tokens


def test_response_as_codex_asks_is_the_same_prompt_as_chat(talker: Server) -> None:
    length = talker.json("/v1/chat/completions", agent_chat("You are Codex."))["usage"]["prompt_tokens"]
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": REASONING}], "encrypted_content": None},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": PREAMBLE}]},
        {"type": "function_call", "call_id": "x", "name": "weather", "arguments": '{"city": "Oslo", "days": 1}'},
        {"type": "function_call_output", "call_id": "x", "output": "Dry."},
    ]
    request: dict[str, Any] = {
        "instructions": "You are Codex.\n\nBe brief.",
        "input": items,
        "tools": [{"type": "web_search"}, *RESPONSE_TOOLS],
        "reasoning": {"effort": "high"},
    }
    usage = respond(talker, True, **request, store=False, include=["reasoning.encrypted_content"]).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (length, length - 1)
    assert client(talker).responses.input_tokens.count(**request).input_tokens == length


def test_response_calls_keep_their_namespace(caller: Server) -> None:
    tools = [{"type": "namespace", "name": "local", "description": "", "tools": [RESPONSE_TOOLS[1] | {"name": "time"}]}]
    call = respond(caller, False, tools=tools).output[-1]
    assert (call.namespace, call.name) == ("local", "time")
    tools[0]["tools"] = [{"name": "time", "strict": True, "parameters": {"type": "object", "not": {}}}]
    with pytest.raises(openai.BadRequestError, match="'not' at #"):
        respond(caller, False, tools=tools, tool_choice="required")


def test_a_free_form_tool_takes_and_gives_plain_text(tmp_path: Path, caller: Server) -> None:
    code = 'run("ls")\n'
    pieces = [
        '\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name="local__exec">\n<｜DSML｜parameter name="input" string="true">',
        code,
        "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    ]
    file = write_scripted_model(tmp_path / "model.gguf", [], [piece.encode() for piece in pieces])
    tool = {"type": "custom", "name": "exec"}
    tools = [{"type": "namespace", "name": "local", "description": "", "tools": [tool]}]
    with Server("-m", file, "-c", CONTEXT, *CHAT_FORMAT) as server:
        for stream in (False, True):
            [call] = (item.to_dict() for item in respond(server, stream, tools=tools).output)
            assert [call[key] for key in ("type", "namespace", "name", "input")] == [
                "custom_tool_call",
                "local",
                "exec",
                code,
            ]

        count = client(server).responses.input_tokens.count
        schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
        function = {
            "type": "function",
            "name": "exec",
            "description": "The input's regex grammar:\n.+",
            "parameters": schema,
        }
        tool |= {"format": {"type": "grammar", "syntax": "regex", "definition": ".+"}}
        same_call = call | {"type": "function_call", "arguments": json.dumps({"input": code})}
        assert count(input=[*HELLO, call], tools=[tool]) == count(input=[*HELLO, same_call], tools=[function])
    misshapen: Any = respond(caller, False, tools=[{"type": "custom", "name": "weather"}]).output[1]
    assert json.loads(misshapen.input) == CALLS[0][1]


@both_ways
def test_response_limits_and_masks(talker: Server, babbler: Server, stream: bool) -> None:
    cut = respond(talker, stream, max_output_tokens=1, include=["message.output_text.logprobs"])
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == ("incomplete", "max_output_tokens", "Hello")
    assert [score.token for score in cut.output[0].content[0].logprobs] == ["Hello"]
    shape = {"format": {"type": "json_schema", "name": "forecast", "schema": SCHEMA}}
    assert fits_schema(json.loads(respond(babbler, stream, text=shape).output_text))
    forced = respond(babbler, stream, tools=RESPONSE_TOOLS[:1], tool_choice="required", parallel_tool_calls=False)
    assert [fits_schema(json.loads(call.arguments)) for call in forced.output] == [True]


def test_response_refusals(talker: Server) -> None:
    assert respond(talker, True, input=TOO_LONG).error.code == "context_length_exceeded"
    assert "a stream failed" in talker.log()
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        respond(talker, False, input=TOO_LONG)
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        respond(talker, False, previous_response_id="resp_1")
    with pytest.raises(openai.BadRequestError, match="input_image"):
        respond(talker, False, input=[{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}])


def allowed_in_chat(mode: str, *names: str) -> dict[str, Any]:
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
    return {"tools": CHAT_TOOLS, "tool_choice": choice}


@both_ways
def test_allowed_tools(caller: Server, talker: Server, babbler: Server, stream: bool) -> None:
    message = chat(caller, stream, **allowed_in_chat("auto", "local__time")).choices[0].message
    assert message.content.startswith(PREAMBLE) and CALLS[0] not in calls_of(message)
    assert not chat(caller, stream, **allowed_in_chat("auto")).choices[0].message.tool_calls
    assert chat(talker, stream, **allowed_in_chat("auto", "weather")).choices[0].message.content.startswith("Hello")
    with pytest.raises(openai.BadRequestError, match='allows "tides'):
        chat(talker, stream, **allowed_in_chat("auto", "tides"))

    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]}
    for seed in range(4):
        request = {"tool_choice": choice, "parallel_tool_calls": False, "extra_body": {"seed": seed}}
        call: Any = respond(babbler, stream, tools=RESPONSE_TOOLS, **request).output[0]
        assert call.name == "weather" and fits_schema(json.loads(call.arguments))


def test_a_call_that_the_model_chooses_is_masked_only_if_its_tool_is_strict(tmp_path: Path) -> None:
    opening = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>"
    pieces = [PREAMBLE, opening, '{"city": "', "Paris", '", "days": 2}<｜tool▁call▁end｜><｜tool▁calls▁end｜>']
    file = write_scripted_model(tmp_path / "model.gguf", [], [piece.encode() for piece in pieces])

    def tools(strict: str, **changes: Any) -> list[Any]:
        functions = [each | changes | {"strict": each["name"] == strict} for each in (WEATHER, TIME)]
        return [{"type": "function", "function": function} for function in functions]

    with Server("-m", file, "-c", CONTEXT, "--chat-format", "deepseek-v3.1") as server:

        def arguments(**request: Any) -> Any:
            message = chat(server, False, seed=1, parallel_tool_calls=False, **request).choices[0].message
            [(name, arguments)] = calls_of(message)
            assert (message.content, name) == (PREAMBLE, "weather")
            return arguments

        assert fits_schema(arguments(tools=tools("weather")))
        assert arguments(tools=tools("local__time")) == {"city": "Paris", "days": 2}
        assert arguments(**allowed_in_chat("auto", "weather")) == {"city": "Paris", "days": 2}
        with pytest.raises(openai.BadRequestError, match="tool 'weather': 'not'"):
            arguments(tools=tools("weather", parameters={"not": {}}))


def test_apply_template_gives_the_prompt_of_a_chat(babbler: Server) -> None:
    request = agent_chat("Show the prompt.") | {"max_tokens": 6, "seed": 1, "logprobs": True}
    written = babbler.json("/apply-template", request)
    assert "<｜User｜>Rain?" in written["prompt"]
    reply = babbler.json("/v1/chat/completions", request)
    plain = babbler.json("/completion", {"prompt": written["tokens"], "n_predict": 6, "seed": 1})
    assert plain["tokens"] == [token["id"] for token in reply["choices"][0]["logprobs"]["content"]]


def test_optional_forms_of_response_input(talker: Server) -> None:
    def count(items: list[Any], **request: Any) -> int:
        request |= {"input": items, "reasoning": {"effort": "high"} | request.get("reasoning", {})}
        return client(talker).responses.input_tokens.count(**request).input_tokens

    added = {"type": "additional_tools", "role": "developer", "tools": RESPONSE_TOOLS}
    assert count([added, *HELLO]) == count(HELLO, tools=RESPONSE_TOOLS) > count(HELLO)
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
    result = {"type": "function_call_output", "output": "Dry."}
    assert count([*HELLO, call, result]) == count([*HELLO, call, result | {"call_id": "c"}])
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "A greeting."}]}
    turns = [*HELLO, thought, {"role": "assistant", "content": "Hi"}, *HELLO]
    assert count(turns, reasoning={"context": "all_turns"}) > count(turns)


def test_a_responses_text_ends_with_its_log_probabilities(talker: Server) -> None:
    request: Any = {"input": "Hello", "reasoning": {"effort": "none"}, "include": ["message.output_text.logprobs"]}
    events: list[Any] = list(client(talker).responses.create(model="any", stream=True, **request))
    [done] = [event for event in events if event.type == "response.output_text.done"]
    assert len(done.logprobs) >= len(GREETING_PIECES)


def test_nothing_in_a_chat_is_dropped_silently(talker: Server) -> None:
    refused = [*HELLO, {"role": "assistant", "refusal": "I will not."}, *HELLO]
    assert "I will not." in talker.json("/apply-template", {"messages": refused})["prompt"]
    old_call = {"role": "assistant", "function_call": {"name": "weather", "arguments": "{}"}}
    with pytest.raises(openai.BadRequestError, match="use tool_calls"):
        chat(talker, False, messages=[*HELLO, old_call, *HELLO])
    with pytest.raises(openai.BadRequestError, match="web_search_options"):
        chat(talker, False, web_search_options={})
