// What the server says about itself.

#include <fmt/format.h>

#include "server/api_error.h"
#include "server/endpoints.h"

namespace lockstep::api {

HttpResponse get_health(const ApiCall& call) {
  try {
    call.service.model.require_unchanged();
  } catch (const Error&) {  // which names the path, and this endpoint takes no key
    throw ApiError(ApiError::Kind::Internal, "the model's file has changed while in use; start the server again");
  }
  return json_response({{"status", "ok"}});
}

// One object serves OpenAI's clients and Anthropic's, with the context under each name that some agent looks for.
HttpResponse get_models(const ApiCall& call) {
  const ModelFacts& facts = call.service.model;
  const Json model = {{"id", facts.name},
                      {"object", "model"},
                      {"created", 0},
                      {"owned_by", "lockstep"},
                      {"type", "model"},
                      {"display_name", facts.name},
                      {"created_at", "1970-01-01T00:00:00Z"},
                      {"lifecycle", "active"},
                      {"context_length", facts.context_tokens},
                      {"max_model_len", facts.context_tokens},
                      {"max_input_tokens", facts.context_tokens},
                      {"meta", {{"n_ctx", facts.context_tokens}, {"n_vocab", call.service.tokenizer.size()}}}};
  if (!call.item.empty()) return json_response(model);
  return json_response({{"object", "list"},
                        {"data", Json::array({model})},
                        {"has_more", false},
                        {"first_id", facts.name},
                        {"last_id", facts.name}});
}

HttpResponse get_props(const ApiCall& call) {
  const Service& service = call.service;
  const RequestDefaults& defaults = service.options.defaults;
  const SamplingOptions& sampling = defaults.sampling;
  const Json parameters = {{"seed", defaults.seed},
                           {"n_predict", defaults.most_tokens},
                           {"temperature", sampling.temperature},
                           {"top_k", sampling.top_k},
                           {"top_p", sampling.top_p},
                           {"min_p", sampling.min_p},
                           {"repeat_penalty", sampling.repeat_penalty},
                           {"repeat_last_n", sampling.repeat_last_n},
                           {"presence_penalty", sampling.presence_penalty},
                           {"frequency_penalty", sampling.frequency_penalty}};
  return json_response(
      {{"default_generation_settings", {{"n_ctx", service.model.context_tokens}, {"params", parameters}}},
       {"total_slots", service.scheduler.slots().size()},
       {"model_alias", service.model.name},
       {"model_path", service.model.name},
       {"chat_format", service.chat_format ? Json(service.chat_format->name()) : Json()},
       {"modalities", {{"vision", false}, {"audio", false}}},
       {"placement", Json::parse(service.model.placement)}});
}

HttpResponse get_slots(const ApiCall& call) {
  Json slots = Json::array();
  for (const SlotStatus& slot : call.service.scheduler.slots()) {
    slots.push_back({{"id", slots.size()},
                     {"n_ctx", call.service.model.context_tokens},
                     {"is_processing", slot.busy},
                     {"n_tokens", slot.tokens}});
  }
  return json_response(slots);
}

// Figures that llama-server has too keep its names, for the dashboards that exist.
HttpResponse get_metrics(const ApiCall& call) {
  const SchedulerMetrics now = call.service.scheduler.metrics();
  std::string text;
  const auto add = [&text](std::string_view name, auto value, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  add("llamacpp:prompt_tokens_total", now.prompt_tokens, "Prompt tokens read.");
  add("llamacpp:prompt_seconds_total", now.prompt_seconds, "Time spent on prompts.");
  add("llamacpp:tokens_predicted_total", now.generated_tokens, "Tokens generated.");
  add("llamacpp:tokens_predicted_seconds_total", now.generation_seconds, "Time spent generating.");
  add("llamacpp:n_decode_total", now.steps, "Batches run.");
  add("llamacpp:requests_processing", now.running_requests, "Requests running.");
  add("llamacpp:requests_deferred", now.waiting_requests, "Requests waiting.");
  add("lockstep:cached_tokens_total", now.cached_tokens, "Prompt tokens taken from the cache.");
  add("lockstep:drafted_tokens_total", now.drafted_tokens, "Tokens guessed and verified.");
  add("lockstep:accepted_tokens_total", now.accepted_tokens, "Drafted tokens that were right.");
  add("lockstep:requests_finished_total", now.finished_requests, "Requests answered.");
  add("lockstep:requests_failed_total", now.failed_requests, "Requests that the scheduler refused or that failed.");
  add("lockstep:requests_cancelled_total", now.cancelled_requests, "Requests whose client left.");
  add("lockstep:ram_cache_entries", now.ram_cache_entries, "Conversations cached in memory.");
  add("lockstep:ram_cache_bytes", now.ram_cache_bytes, "Size of the cache in memory.");
  add("lockstep:disk_cache_bytes", now.disk_cache_bytes, "Size of the cache on disk.");
  return {.content_type = "text/plain; version=0.0.4", .body = std::move(text)};
}

}  // namespace lockstep::api
