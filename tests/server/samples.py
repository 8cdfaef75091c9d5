"""What the scripted models say, and what the tests tell them."""

from typing import Any

CONTEXT = 4096
TOO_LONG = "x" * (CONTEXT + 1)

REASONING_PIECES = [b"Let me", b" see."]
REASONING = "Let me see."
# A character is split between two tokens, and one byte is no UTF-8.
GREETING_PIECES = [b"Hello", b", \xe4\xb8", b"\x96\xe7\x95\x8c", b" \xff", b" Good", b"bye."]
GREETING = "Hello, 世界 \ufffd Goodbye."

PREAMBLE = "I will look."
CALL_PIECES = [
    piece.encode()
    for piece in [
        PREAMBLE,
        "\n\n<｜DSML｜tool",
        '_calls>\n<｜DSML｜invoke name="wea',
        'ther">\n<｜DSML｜parameter name="city" string="true">Zü',
        'rich</｜DSML｜parameter>\n<｜DSML｜parameter name="days" string="false">2',
        "</｜DSML｜parameter>\n</｜DSML｜invoke>\n",
        '<｜DSML｜invoke name="local__time">\n</｜DSML｜invoke>\n',
        "</｜DSML｜tool_calls>",
    ]
]
CALLS = [("weather", {"city": "Zürich", "days": 2}), ("local__time", {})]

# It allows few texts, so that even random weights come to an end.
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"city": {"enum": ["Zürich", "Oslo"]}, "days": {"type": "integer", "enum": [1, 2]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
WEATHER: dict[str, Any] = {"name": "weather", "description": "The forecast", "parameters": SCHEMA}
TIME: dict[str, Any] = {"name": "local__time", "description": "The time", "parameters": {"type": "object"}}
CHAT_TOOLS: list[Any] = [{"type": "function", "function": function} for function in (WEATHER, TIME)]
HELLO: list[Any] = [{"role": "user", "content": "Hello"}]


def fits_schema(value: Any) -> bool:
    return value in [{"city": city, "days": days} for city in ("Zürich", "Oslo") for days in (1, 2)]


def agent_chat(system: str) -> dict[str, Any]:
    """The second turn of an agent, which the other APIs' tests send in their own words."""
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo","days":1}'}}
    messages = [
        {"role": "system", "content": system + "\n\nBe brief."},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "reasoning_content": REASONING, "content": PREAMBLE, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Dry."},
    ]
    return {"messages": messages, "tools": CHAT_TOOLS, "reasoning_effort": "high", "max_tokens": 1}
