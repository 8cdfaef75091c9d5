#include "server/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/ascii.h"
#include "server/api_error.h"
#include "server/random_id.h"

namespace lockstep::api {
namespace {

bool is_loopback(const std::string& name) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, name.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, name.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return name == "localhost";
}

// "[::1]:8080" gives "::1".
std::string without_port(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

// Takes the same time wherever the two differ.
bool is_same_secret(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference = difference | static_cast<uint8_t>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

}  // namespace

Access::Access(AccessOptions options) : options_(std::move(options)) {
  std::erase(options_.keys, "");
  for (std::string& key : options_.keys) key = as_read_from_header(key);
  for (std::string& origin : options_.origins) origin = lower_case(origin.substr(0, origin.find_last_not_of('/') + 1));
  for (std::string& name : options_.names) name = lower_case(without_port(name));
  if (options_.keys.empty() && !is_loopback(options_.host)) {
    generated_key_ = random_id("sk-");
    options_.keys.push_back(generated_key_);
  }
}

bool Access::allows_origin(const std::string& origin) const {
  return std::ranges::any_of(options_.origins, [&](const std::string& ours) { return ours == origin || ours == "*"; });
}

void Access::check_source(const HttpRequest& request) const {
  const std::string host = lower_case(request.header("Host"));
  const std::string name = without_port(host);
  if (is_loopback(options_.host) && !host.empty() && !is_loopback(name) &&
      !std::ranges::contains(options_.names, name)) {
    throw ApiError(ApiError::Kind::Forbidden,
                   fmt::format("the Host {:?} is not this server's; start it with --allow-host to accept that", name));
  }
  const std::string origin = lower_case(request.header("Origin"));
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host && !allows_origin(origin)) {
    throw ApiError(
        ApiError::Kind::Forbidden,
        fmt::format("pages from {:?} may not use this server; start it with --allow-origin to let them", origin));
  }
}

void Access::check_key(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string authorization = request.header("Authorization");
  const std::string bearer = lower_case(authorization).starts_with(kScheme) ? authorization.substr(kScheme.size()) : "";
  bool known = options_.keys.empty();
  for (const std::string& key : options_.keys) {
    known |= is_same_secret(bearer, key);
    known |= is_same_secret(request.header("x-api-key"), key);
  }
  if (!known) {
    throw ApiError(ApiError::Kind::NoKey,
                   "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"");
  }
}

void Access::add_cors_headers(const HttpRequest& request, HttpResponse& response) const {
  const std::string origin = request.header("Origin");
  if (origin.empty() || !allows_origin(lower_case(origin))) return;
  response.headers.emplace_back("Access-Control-Allow-Origin", origin);
  response.headers.emplace_back("Vary", "Origin");
  if (request.method() != "OPTIONS") return;
  response.headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  response.headers.emplace_back("Access-Control-Allow-Headers", request.header("Access-Control-Request-Headers"));
}

}  // namespace lockstep::api
