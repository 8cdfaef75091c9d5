"""What agents do between one request and the next, and what it costs them of the cache."""

import json
from pathlib import Path
from typing import Any

from samples import CHAT_TOOLS, HELLO, PREAMBLE, SCHEMA, WEATHER, fits_schema
from scripted_model import write_scripted_model
from server_process import Server

CHAT = "/v1/chat/completions"


def usage_of(server: Server, **request: Any) -> tuple[int, int]:
    """The tokens of a chat's prompt, and how many of them were cached."""
    usage = server.json(CHAT, {"max_tokens": 1} | request)["usage"]
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def test_a_second_conversation_reads_neither_the_system_text_nor_the_tools(babbler: Server) -> None:
    def ask(question: str) -> tuple[int, int]:
        messages = [{"role": "system", "content": "Work alone. " * 20}, {"role": "user", "content": question}]
        return usage_of(babbler, messages=messages, tools=CHAT_TOOLS)

    ask("Read this. " * 60)
    length, cached = ask("Title?")
    turns = babbler.json("/tokenize", {"content": "<｜User｜>Title?<｜Assistant｜></think>"})["tokens"]
    assert length - cached <= len(turns)


def test_arguments_that_a_client_wrote_again_are_the_models_own(talker_file: Path) -> None:
    def history(arguments: str) -> list[Any]:
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Dry."}]

    value = {"city": "Zürich", "days": [1, 2]}
    with Server("-m", talker_file, "--chat-format", "deepseek-v3.1") as server:
        length, _ = usage_of(server, messages=history(json.dumps(value, ensure_ascii=False)))
        for text in [json.dumps(value), json.dumps(value, ensure_ascii=False, separators=(",", ":"))]:
            assert usage_of(server, messages=history(text)) == (length, length - 1)
        assert usage_of(server, messages=history('{"city": "Zürich", "days": [1, 2.50]}'))[0] == length + 3
        blocks = [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": value}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Dry."}]},
        ]
        usage = server.json("/v1/messages", {"messages": HELLO + blocks, "max_tokens": 1})["usage"]
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, length - 1)


def test_forbidding_calls_keeps_the_prompt(caller: Server) -> None:
    length, _ = usage_of(caller, messages=HELLO, tools=CHAT_TOOLS)
    reply = caller.json(CHAT, {"messages": HELLO, "tools": CHAT_TOOLS, "tool_choice": "none", "max_tokens": 50})
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == length - 1
    message = reply["choices"][0]["message"]
    assert message["content"].startswith(PREAMBLE) and "｜DSML｜" not in message["content"]
    assert "tool_calls" not in message


def test_a_later_system_message_stays_in_its_place(talker: Server) -> None:
    turns = [{"role": "system", "content": "Plan first."}, *HELLO, {"role": "assistant", "content": "Hi."}, *HELLO]
    length, _ = usage_of(talker, messages=[*turns, {"role": "user", "content": "Now act."}])
    messages = [*turns, {"role": "system", "content": "Now act."}]
    assert talker.json("/v1/messages", {"messages": messages})["usage"]["cache_read_input_tokens"] == length - 1
    usage = talker.json("/v1/responses", {"input": messages})["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] == length - 1


def test_an_image_from_a_tool_becomes_a_note(talker: Server) -> None:
    def usage_with(content: Any, beside: Any) -> Any:
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": content}, beside]}
        return talker.json("/v1/messages", {"messages": [*HELLO, call, result]})["usage"]

    note = "[image left out: this model reads only text]"
    usage_with("Notes\n\n" + note, {"type": "text", "text": note})
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    assert usage_with([document, image], image)["input_tokens"] == 1


def test_a_deferred_tool_is_described_where_it_is_found(talker: Server) -> None:
    search = {"name": "search", "input_schema": {"type": "object"}}
    weather = {"name": "weather", "description": "The forecast", "input_schema": SCHEMA, "defer_loading": True}

    def ask(tools: list[Any], result: Any, **request: Any) -> Any:
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "search", "input": {}}]}
        found = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}]}
        return talker.json("/v1/messages", {"messages": [*HELLO, call, found], "tools": tools} | request)

    references = [{"type": "tool_reference", "tool_name": "weather"}] * 2
    ask([search], json.dumps(WEATHER, ensure_ascii=False) + "\n\nweather")
    assert ask([weather, search], references)["usage"]["input_tokens"] == 1
    [call] = ask([weather, search], references, tool_choice={"type": "tool", "name": "weather"}, seed=1)["content"]
    assert fits_schema(call["input"])

    ask([weather | {"defer_loading": False}], "Nothing.")
    servers_search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert ask([weather, servers_search], "Nothing.")["usage"]["input_tokens"] == 1


def test_a_reply_ends_where_the_model_would_make_up_a_result(tmp_path: Path) -> None:
    file = write_scripted_model(tmp_path / "model.gguf", [], [b"Looking.", "<｜tool▁output▁begin｜>".encode(), b"Dry."])
    with Server("-m", file, "--chat-format", "deepseek-v3.1") as server:
        [choice] = server.json(CHAT, {"messages": HELLO, "tools": CHAT_TOOLS})["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == ("Looking.", "stop")


def test_earlier_reasoning_is_kept_on_request(talker: Server) -> None:
    messages = [*HELLO, {"role": "assistant", "reasoning_content": "Hm", "content": "Hi."}, *HELLO]
    dropped, kept = (
        usage_of(talker, messages=messages, chat_template_kwargs={"thinking": True, "drop_thinking": drops})[0]
        for drops in [True, False]
    )
    assert kept == dropped + 3


def test_text_that_was_cut_within_a_character_is_read(talker: Server) -> None:
    tokens = talker.json("/tokenize", {"content": "\ud83d😀\ude00 \\ud83d \ud83d"})["tokens"]
    assert talker.json("/detokenize", {"tokens": tokens})["content"] == "\ufffd😀\ufffd \\ud83d \ufffd"
