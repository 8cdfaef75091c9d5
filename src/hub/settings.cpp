#include "hub/settings.h"

#include <cstdlib>

#include "base/error.h"
#include "base/file_io.h"
#include "hub/text.h"

namespace lockstep::hub {
namespace {

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return {};
}

std::filesystem::path home_folder() {
  const std::string home = variable({"HOME"});
  if (home.empty()) fail("HOME is not set; set it or XDG_CACHE_HOME to say where models are kept");
  return home;
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, std::filesystem::path (*fallback)()) {
  const std::string value = variable(names);
  if (value.empty()) return fallback();
  return value.starts_with("~/") ? home_folder() / value.substr(2) : std::filesystem::path(value);
}

std::filesystem::path user_cache_folder() {
  return path_variable({"XDG_CACHE_HOME"}, [] { return home_folder() / ".cache"; });
}

std::filesystem::path hf_home() {
  return path_variable({"HF_HOME"}, [] { return user_cache_folder() / "huggingface"; });
}

}  // namespace

std::filesystem::path hub_cache_folder() {
  return path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, [] { return hf_home() / "hub"; });
}

std::filesystem::path lockstep_cache_folder() {
  return path_variable({"LOCKSTEP_CACHE"}, [] { return user_cache_folder() / "lockstep"; });
}

std::string endpoint() {
  std::string url = variable({"HF_ENDPOINT"});
  url.erase(url.find_last_not_of('/') + 1);
  if (url.empty()) return "https://huggingface.co";
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail("HF_ENDPOINT is '{}', but must start with https:// or http://", url);
  }
  return url;
}

std::string access_token() {
  std::string token = trimmed(variable({"HF_TOKEN"}));
  if (token.empty()) {
    const auto file = path_variable({"HF_TOKEN_PATH"}, [] { return hf_home() / "token"; });
    if (std::filesystem::exists(file)) token = trimmed(read_file(file));
  }
  if (std::ranges::any_of(token, is_control)) {
    fail("the Hugging Face token holds a control character; check HF_TOKEN or the token file");
  }
  return token;
}

std::string ca_bundle() { return variable({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}); }

std::string ca_folder() { return variable({"SSL_CERT_DIR"}); }

bool is_offline() {
  const std::string value = upper_case(variable({"HF_HUB_OFFLINE"}));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

}  // namespace lockstep::hub
