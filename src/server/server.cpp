#include "server/server.h"

#include <fmt/format.h>

#include "base/log.h"
#include "server/api_error.h"
#include "server/endpoints.h"
#include "server/page.h"

namespace lockstep::api {
namespace {

// Beyond the requests that the scheduler takes: idle ones, and those for status or a refusal.
constexpr int64_t kSpareConnections = 512;

struct Route {
  std::string_view method;
  std::string_view path;  // without "/v1", which is optional; one that ends in a slash is followed by an item
  HttpResponse (*handle)(const ApiCall&);
  ErrorShape shape;
};

constexpr Route kRoutes[] = {
    {"POST", "/chat/completions", post_chat_completion, ErrorShape::OpenAi},
    {"POST", "/completions", post_text_completion, ErrorShape::OpenAi},
    {"POST", "/responses", post_response, ErrorShape::OpenAi},
    {"POST", "/responses/input_tokens", post_response_token_count, ErrorShape::OpenAi},
    {"GET", "/models", get_models, ErrorShape::OpenAi},
    {"GET", "/models/", get_models, ErrorShape::OpenAi},
    {"POST", "/messages", post_message, ErrorShape::Anthropic},
    {"POST", "/messages/count_tokens", post_message_token_count, ErrorShape::Anthropic},
    {"POST", "/completion", post_llama_completion, ErrorShape::Llama},
    {"POST", "/tokenize", post_tokenize, ErrorShape::Llama},
    {"POST", "/detokenize", post_detokenize, ErrorShape::Llama},
    {"POST", "/apply-template", post_apply_template, ErrorShape::Llama},
    {"GET", "/slots", get_slots, ErrorShape::Llama},
    {"POST", "/slots/", post_slot, ErrorShape::Llama},
    {"GET", "/props", get_props, ErrorShape::Llama},
    {"GET", "/health", get_health, ErrorShape::Llama},
    {"GET", "/metrics", get_metrics, ErrorShape::Llama},
};

std::string_view without_version(std::string_view path) { return path.starts_with("/v1/") ? path.substr(3) : path; }

const Route* find_route(const HttpRequest& request) {
  const std::string_view path = without_version(request.path());
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
  }
  return nullptr;
}

HttpResponse refusal(const ApiError& error, const HttpRequest& request) {
  const Route* route = find_route(request);
  ErrorShape shape = route != nullptr ? route->shape : ErrorShape::OpenAi;
  if (!request.header("anthropic-version").empty()) shape = ErrorShape::Anthropic;
  HttpResponse response{.status = status_of(error, shape), .body = error_body(error, shape)};
  using enum ApiError::Kind;
  if (error.kind == Busy || error.kind == Unavailable) response.headers.emplace_back("Retry-After", "1");
  if (error.kind == NoKey) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.kind == WrongMethod && route != nullptr) response.headers.emplace_back("Allow", route->method);
  // Agents tend to hide what the server told them.
  if (error.kind != Unavailable) log_line("{} for {:.100?}: {:.400?}", response.status, request.path(), error.what());
  return response;
}

}  // namespace

Server::Server(const AccessOptions& access, int port, int64_t most_requests, bool shows_page)
    : access_(access),
      shows_page_(shows_page),
      http_(std::make_unique<HttpServer>(
          access.host, port, most_requests + kSpareConnections,
          [this](const HttpRequest& request) { return handle(request); }, refusal)),
      url_(fmt::format("http://{}:{}", access.host.contains(':') ? "[" + access.host + "]" : access.host,
                       http_->port())) {}

void Server::serve(const Service& service, const std::function<void()>& wait) {
  service_ = &service;
  wait();
  service_ = nullptr;
  service.scheduler.stop();
  http_.reset();
}

HttpResponse Server::handle(const HttpRequest& request) const {
  HttpResponse response;
  try {
    response = dispatch(request);
  } catch (const std::exception& error) {
    response = refusal(ApiError::from(error), request);
  }
  response.headers.emplace_back("X-Content-Type-Options", "nosniff");
  access_.add_cors_headers(request, response);
  return response;
}

HttpResponse Server::dispatch(const HttpRequest& request) const {
  access_.check_source(request);
  if (request.method() == "OPTIONS") return {.status = 204};
  for (const PageFile& file : page_files()) {
    if (!shows_page_ || request.method() != "GET" || request.path() != file.path) continue;
    return {.content_type = std::string(file.content_type),
            .body = std::string(file.bytes),
            .headers = {{"Content-Security-Policy", std::string(kPagePolicy)}, {"Cache-Control", "no-cache"}}};
  }

  const Route* route = find_route(request);
  if (route == nullptr || route->handle != get_health) access_.check_key(request);
  if (route == nullptr)
    throw ApiError(ApiError::Kind::NotFound, fmt::format("there is no endpoint {}", request.path()));
  if (route->method != request.method()) {
    throw ApiError(ApiError::Kind::WrongMethod, fmt::format("{} takes {}", request.path(), route->method));
  }
  const Service* service = service_;
  if (service == nullptr)
    throw ApiError(ApiError::Kind::Unavailable, "the model is loading, or the server is stopping");
  const std::string text = request.read_body();
  const Json body = text.empty() ? Json::object() : parse_object(text, "the body");
  return route->handle({request, Field(body), without_version(request.path()).substr(route->path.size()), *service});
}

}  // namespace lockstep::api
