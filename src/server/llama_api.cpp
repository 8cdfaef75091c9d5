// llama-server's own /completion, /tokenize, /detokenize and /slots/N

#include <charconv>

#include "base/ascii.h"
#include "base/stopwatch.h"
#include "server/common_fields.h"
#include "server/endpoints.h"
#include "server/reply_fields.h"
#include "text/utf8.h"

namespace lockstep::api {
namespace {

constexpr size_t kLongestSlotFileName = 200;

class LlamaWriter : public ReplyWriter {
 public:
  LlamaWriter(const ApiCall& call, const Task& task)
      : service_(call.service), extras_(call.body), scores_(task.generation.top_log_probabilities >= 0) {}

  Json whole(const Reply& reply) override { return last(reply, reply.joined(ReplyPart::Kind::Content)); }

  void progress(const PromptProgress& progress) override {
    if (!extras_.progress) return;
    Json event = piece({.usage = {.prompt_tokens = progress.total}}, "", {});
    event["prompt_progress"] = progress_json(progress);
    send(json_text(event));
  }

  void extend_part(const Reply& reply, const std::string& text) override {
    Json event = piece(reply, text, unsent_tokens(reply));
    if (extras_.timings) event["timings"] = timings_json(reply.usage);
    send(json_text(event));
  }

  void finish(const Reply& reply) override { send(json_text(last(reply, ""))); }
  void fail(const Reply& /*reply*/, const ApiError& error) override { send(error_body(error, ErrorShape::Llama)); }

 private:
  Json piece(const Reply& reply, const std::string& text, std::span<const GeneratedToken> tokens) const {
    Json event = {{"index", 0},
                  {"content", text},
                  {"tokens", Json::array()},
                  {"stop", reply.end.has_value()},
                  {"id_slot", reply.end ? reply.end->slot : -1},
                  {"tokens_predicted", reply.usage.generated_tokens},
                  {"tokens_evaluated", reply.usage.prompt_tokens}};
    for (const GeneratedToken& token : tokens) event["tokens"].push_back(token.token);
    if (scores_) event["completion_probabilities"] = log_probabilities_json(tokens, service_.tokenizer);
    return event;
  }

  Json last(const Reply& reply, const std::string& text) {
    const FinishReason reason = reply.end->reason;
    Json event = piece(reply, text, unsent_tokens(reply));
    event.update({{"model", service_.model.name},
                  {"stop_type", reply.was_cut_off()                  ? "limit"
                                : reason == FinishReason::StopString ? "word"
                                                                     : "eos"},
                  {"stopping_word", reply.end->stop_string},
                  {"truncated", reason == FinishReason::ContextFull},
                  {"tokens_cached", reply.usage.cached_tokens},
                  {"timings", timings_json(reply.usage)}});
    return event;
  }

  const Service& service_;
  StreamExtras extras_;
  bool scores_;
};

std::filesystem::path slot_file(const Field& field, const std::filesystem::path& directory) {
  if (directory.empty()) {
    throw ApiError(ApiError::Kind::NotEnabled, "to save and restore slots, start the server with --slot-save-path");
  }
  const std::string& name = field.text();
  if (name.empty() || name.size() > kLongestSlotFileName || name[0] == '.' || has_control_byte(name) ||
      name.find_first_of("/\\") != name.npos) {
    field.must_be("a plain file name of at most 200 bytes, without slashes, control characters or a leading dot");
  }
  std::filesystem::path file = directory / name;
  const auto status = std::filesystem::symlink_status(file);
  if (exists(status) && !is_regular_file(status))
    field.must_be("the name of a regular file, not of a link or a folder");
  return file;
}

}  // namespace

HttpResponse post_llama_completion(const ApiCall& call) {
  Task task = read_task(call.body, call.service);
  task.generation.prompt = read_prompt(call.body["prompt"], call.service);
  const int64_t likeliest = call.body["n_probs"].integer(0, kMostTopLogProbabilities, 0);
  if (likeliest > 0) task.generation.top_log_probabilities = likeliest;
  auto writer = std::make_unique<LlamaWriter>(call, task);
  return answer(std::move(task), std::move(writer), call.request, call.service);
}

HttpResponse post_tokenize(const ApiCall& call) {
  const Tokenizer& tokenizer = call.service.tokenizer;
  std::vector<Token> tokens = tokenizer.encode(call.body["content"].text(), call.body["parse_special"].flag(true));
  if (call.body["add_special"].flag()) {
    const std::vector<Token> start = tokenizer.encode_prompt("");
    if (!start.empty() && (tokens.empty() || tokens[0] != start[0])) tokens.insert(tokens.begin(), start[0]);
  }
  if (!call.body["with_pieces"].flag()) return json_response({{"tokens", tokens}});
  if (std::ssize(tokens) > kMostJsonValues) {
    fail("the content has {} tokens, and with_pieces takes {}; send it in parts", tokens.size(), kMostJsonValues);
  }
  Json pieces = Json::array();
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer.piece(token);
    pieces.push_back(
        {{"id", token}, {"piece", valid_utf8_length(piece) == piece.size() ? Json(piece) : bytes_json(piece)}});
  }
  return json_response({{"tokens", pieces}});
}

HttpResponse post_detokenize(const ApiCall& call) {
  const Tokenizer& tokenizer = call.service.tokenizer;
  return json_response({{"content", tokenizer.decode(read_tokens(call.body["tokens"], tokenizer))}});
}

HttpResponse post_slot(const ApiCall& call) {
  int slot = 0;
  const auto [end, error] = std::from_chars(call.item.data(), call.item.data() + call.item.size(), slot);
  if (error != std::errc() || end != call.item.data() + call.item.size()) {
    fail("{:?} is not the number of a slot", call.item);
  }
  Scheduler& scheduler = call.service.scheduler;
  const std::string action = call.request.parameter("action");
  if (action == "erase") return json_response({{"id_slot", slot}, {"n_erased", scheduler.erase_slot(slot)}});
  const bool saves = action == "save";
  if (!saves && action != "restore") fail("the action {:?} is not save, restore or erase", action);

  const Field name = call.body["filename"];
  const std::filesystem::path file = slot_file(name, call.service.options.slot_directory);
  const Stopwatch clock;
  const SlotTransfer moved = saves ? scheduler.save_slot(slot, file) : scheduler.restore_slot(slot, file);
  return json_response({{"id_slot", slot},
                        {"filename", name.text()},
                        {saves ? "n_saved" : "n_restored", moved.tokens},
                        {saves ? "n_written" : "n_read", moved.bytes},
                        {"timings", {{action + "_ms", clock.seconds() * 1000}}}});
}

}  // namespace lockstep::api
