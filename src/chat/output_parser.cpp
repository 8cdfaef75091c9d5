#include "chat/output_parser.h"

#include <cassert>

#include "chat/reply_reader.h"

namespace lockstep {

void append_event(Message& message, const OutputEvent& event) {
  switch (event.kind) {
    case OutputEvent::Kind::Reasoning:
      message.reasoning += event.text;
      break;
    case OutputEvent::Kind::Content:
      message.content += event.text;
      break;
    case OutputEvent::Kind::CallName:
      message.tool_calls.push_back({.name = event.text});
      break;
    case OutputEvent::Kind::CallArguments:
      assert(!message.tool_calls.empty());
      message.tool_calls.back().arguments += event.text;
      break;
  }
}

OutputParser::OutputParser(std::unique_ptr<Reader> reader) : reader_(std::move(reader)) {}
OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

std::vector<OutputEvent> OutputParser::push(std::string_view bytes) { return reader_->read(bytes, false); }

std::vector<OutputEvent> OutputParser::finish() { return reader_->read("", true); }

}  // namespace lockstep
