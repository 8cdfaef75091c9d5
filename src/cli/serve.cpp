#include <cmath>
#include <thread>

#include "base/ascii.h"
#include "base/log.h"
#include "base/split.h"
#include "cli/cache_flags.h"
#include "cli/chat_flags.h"
#include "cli/commands.h"
#include "cli/draft_flags.h"
#include "cli/loaded_engine.h"
#include "cli/output.h"
#include "cli/plan.h"
#include "cli/sampling_flags.h"
#include "cli/signals.h"
#include "cli/text_input.h"
#include "server/server.h"

namespace lockstep {
namespace {

constexpr int64_t kMostParallel = 256;
constexpr int64_t kLongestQueue = 4096;

// A list that would stay empty is more likely an unset shell variable than a wish.
void add_items(const std::vector<std::string>& items, std::vector<std::string>& list) {
  const size_t before = list.size();
  for (const std::string& item : items) {
    if (!stripped(item).empty()) list.emplace_back(stripped(item));
  }
  if (list.size() == before) fail("it is empty");
}

// A comment must not become a key that anybody can guess.
std::vector<std::string> lines_without_comments(const std::string& file) {
  std::vector<std::string> lines = split_at(read_text_file(file), "\n");
  std::erase_if(lines, [](const std::string& line) { return stripped(line).starts_with('#'); });
  return lines;
}

Flag list_flag(std::string names, std::string value_name, std::string help, std::vector<std::string>& list) {
  return {std::move(names), std::move(value_name), std::move(help),
          [&list](const std::string& value) { add_items(split_at(value, ","), list); }};
}

struct ServeOptions {
  ModelOptions model;
  std::string alias;
  std::string chat_format;
  api::AccessOptions access;
  int64_t port = 8080;
  bool hides_page = false;
  api::ServiceOptions service;
  SamplingFlags sampling;
  float keep_alive_seconds = static_cast<float>(api::ServiceOptions().keep_alive_seconds);
  std::string slot_directory;
  int64_t parallel = -1;
  int64_t queue_length = SchedulerOptions().queue_length;
  CacheFlags cache;
  DraftOptions drafting;

  void declare(Flags& flags) {
    model.declare(flags);
    flags.text("-a,--alias", "NAME", alias, "The model's name in the APIs");
    declare_access(flags);
    declare_scheduling(flags);
    declare_defaults(flags);
  }

  void declare_access(Flags& flags) {
    flags.text("--host", "ADDRESS", access.host, "Where to listen (default: 127.0.0.1); any but loopback needs a key");
    flags.integer("--port", port, 0, UINT16_MAX, "0 for any free one");
    flags.add(list_flag("--api-key", "KEYS", "Clients must send one of these", access.keys));
    flags.add({"--api-key-file", "FILE", "The same, one on each line; a line that begins with # is a comment",
               [this](const std::string& file) { add_items(lines_without_comments(file), access.keys); }});
    flags.add(list_flag("--cors-origins,--allow-origin", "URLS", "Sites whose pages may call it", access.origins));
    flags.add(list_flag("--allow-host", "NAMES", "Names that a proxy may put in the Host header", access.names));
    flags.toggle("--no-ui,--no-webui", hides_page, "Do not serve the chat page");
    flags.real("--sse-ping-interval", keep_alive_seconds, "Seconds of silence before a stream gets a keep-alive");
  }

  void declare_scheduling(Flags& flags) {
    flags.integer("-np,--parallel", parallel, -1, kMostParallel,
                  "Requests that run at once, each with all of -c; -1 for as many as fit, up to 4");
    flags.integer("--queue", queue_length, 0, kLongestQueue, "Requests that may wait; more are refused");
    cache.declare(flags);
    declare_draft_flags(flags, drafting);
    flags.text("--slot-save-path", "DIR", slot_directory, "Lets clients save and restore slots, in this folder");
  }

  void declare_defaults(Flags& flags) {
    api::RequestDefaults& defaults = service.defaults;
    declare_chat_flags(flags, chat_format, defaults.thinking, defaults.effort);
    flags.integer("-n,--predict,--n-predict", defaults.most_tokens, -1, INT32_MAX,
                  "The most tokens in a reply; -1 for as many as fit the context");
    sampling.declare(flags);
    flags.toggle("--ignore-eos", defaults.ignore_end, "Never draw a token that ends the text");
  }

  SchedulerOptions scheduler_options() const {
    SchedulerOptions options{.queue_length = queue_length, .cache = cache.options(), .drafting = drafting};
    if (parallel > 0) options.parallel = static_cast<int>(parallel);
    return options;
  }

  api::ServiceOptions service_options() const {
    sampling.check();
    if (!slot_directory.empty() && !std::filesystem::is_directory(slot_directory)) {
      fail("--slot-save-path: {:?} is not a folder", slot_directory);
    }
    return {service.defaults, keep_alive_seconds > 0 ? keep_alive_seconds : INFINITY, slot_directory};
  }

  std::string model_name() const {
    if (!alias.empty()) return alias;
    return model.choice.file.empty() ? model.choice.repository
                                     : std::filesystem::path(model.choice.file).stem().string();
  }
};

int serve(const ServeOptions& options) {
  api::ServiceOptions service_options = options.service_options();
  SchedulerOptions scheduling = options.scheduler_options();
  api::Server server(options.access, static_cast<int>(options.port), scheduling.parallel + scheduling.queue_length,
                     !options.hides_page);
  log_line("listening on {}", server.url());
  if (!server.generated_key().empty()) {
    log_line("other machines can reach this address, so clients need the API key {}", server.generated_key());
  }

  ModelOptions model = options.model;
  model.sequences = scheduling.parallel;
  model.snapshots = kMostSnapshots;
  model.takes_fewer_sequences = options.parallel <= 0;
  const LoadedEngine loaded(model);
  scheduling.parallel = static_cast<int>(loaded.plan.workload.sequences);
  service_options.defaults.sampling = options.sampling.options_for(loaded.file.metadata());
  service_options.defaults.seed = options.sampling.seed();
  const Tokenizer tokenizer(loaded.file.metadata());
  Scheduler scheduler(loaded.engine, tokenizer, within_plan(scheduling, loaded));
  const api::Service service{service_options,
                             {options.model_name(), loaded.engine.options().context_tokens, plan_json(loaded.plan),
                              [&loaded] { loaded.file.require_unchanged(); }},
                             tokenizer,
                             ChatFormat::choose(loaded.file.metadata(), tokenizer, options.chat_format),
                             MaskVocabulary(tokenizer),
                             scheduler};
  if (service.chat_format) {
    // A bad --reasoning-effort would otherwise be blamed on each request.
    service.chat_format->encode({.messages = {{}}, .effort = service_options.defaults.effort});
  } else {
    log_line("the model has no known chat format: only completions work, or see --chat-format");
  }

  defer_first_interrupt();
  server.serve(service, [&] {
    log_line("ready: {}, with -c {} and -np {}", printable(service.model.name), service.model.context_tokens,
             scheduling.parallel);
    while (!stop_requested() && server.is_listening()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    log_line("stopping");
  });
  if (!stop_requested()) fail("the system refused to accept connections; it may be out of memory or of open files");
  return 0;
}

}  // namespace

Command serve_command() {
  return make_command("serve", "Serve the OpenAI, Anthropic and llama-server APIs, and a chat page", serve);
}

}  // namespace lockstep
