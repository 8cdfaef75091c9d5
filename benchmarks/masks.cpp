// Times token masks on a real vocabulary. Usage: bench_masks MODEL.gguf

#include <fmt/base.h>

#include <algorithm>
#include <vector>

#include "base/stopwatch.h"
#include "constraint/constraint.h"
#include "format/gguf.h"

namespace lockstep {
namespace {

constexpr std::string_view kDocument =
    R"({"title": "Notes on the harbour at Zürich", "pages": 312, "tags": ["travel", "日本語"],
  "summary": "The ferry leaves at dawn, and the town is still asleep when it rounds the point. )"
    R"(Nobody on board speaks of the weather, though everybody watches it, and by noon the far shore has come )"
    R"(and gone twice in the haze."})";

constexpr std::string_view kBookSchema =
    R"({"type": "object", "required": ["title", "pages", "tags", "summary"], "properties": {
  "title": {"type": "string", "maxLength": 60}, "pages": {"type": "integer", "minimum": 1, "maximum": 5000},
  "tags": {"type": "array", "items": {"type": "string"}}, "summary": {"type": "string", "maxLength": 400}}})";

void time_reply(const char* label, const Tokenizer& tokenizer, const MaskVocabulary& vocabulary,
                std::string_view schema) {
  const Stopwatch compiling;
  const std::unique_ptr<TokenMask> mask = json_mask(vocabulary, schema, ReplyStart::Content);
  const double compile_seconds = compiling.seconds();
  std::vector<float> logits(tokenizer.size());
  std::vector<double> steps;
  for (const Token token : tokenizer.encode(kDocument, false)) {
    const Stopwatch step;
    mask->apply(logits);
    mask->accept(token);
    steps.push_back(step.seconds());
  }
  std::ranges::sort(steps);
  fmt::print("{}: compiled in {:.2f} ms; {} steps, median {:.2f} ms, 90th percentile {:.2f} ms, longest {:.2f} ms\n",
             label, compile_seconds * 1e3, steps.size(), steps[steps.size() / 2] * 1e3,
             steps[steps.size() * 9 / 10] * 1e3, steps.back() * 1e3);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc != 2) {
    fmt::print(stderr, "Usage: bench_masks MODEL.gguf\n");
    return 2;
  }
  const Tokenizer tokenizer(Gguf(argv[1]).metadata());
  const Stopwatch indexing;
  const MaskVocabulary vocabulary(tokenizer);
  fmt::print("{} tokens indexed in {:.0f} ms\n", tokenizer.size(), indexing.seconds() * 1e3);
  time_reply("any object", tokenizer, vocabulary, kAnyObjectSchema);
  time_reply("schema with lengths", tokenizer, vocabulary, kBookSchema);
}
