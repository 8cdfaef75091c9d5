#include "hub/settings.h"

#include <cctype>
#include <cstdlib>
#include <cstring>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_io.h"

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
  std::string home = variable({"HOME"});
  if (home.empty()) fail("HOME is not set; set it or XDG_CACHE_HOME to say where models are kept");
  return home;
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = upper_case(variable(names));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Replaces each $NAME and ${NAME} that is set. No shell has done so for a value from a unit file or an .env file.
std::string with_variables_expanded(std::string text) {
  for (size_t at = 0; (at = text.find('$', at)) != text.npos;) {
    const bool braced = text[at + 1] == '{';
    const size_t first = at + 1 + braced;
    size_t end = first;
    while (std::isalnum(static_cast<uint8_t>(text[end])) != 0 || text[end] == '_') ++end;
    const char* value = braced && text[end] != '}' ? nullptr : std::getenv(text.substr(first, end - first).c_str());
    if (value != nullptr) text.replace(at, end + braced - at, value);
    at = value != nullptr ? at + std::strlen(value) : end;
  }
  return text;
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, std::filesystem::path (*fallback)()) {
  std::string value = variable(names);
  if (value.empty()) return fallback();
  if (value == "~" || value.starts_with("~/")) value.replace(0, 1, home_folder());
  return with_variables_expanded(value);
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
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token(stripped(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  if (token.empty()) {
    const auto file = path_variable({"HF_TOKEN_PATH"}, [] { return hf_home() / "token"; });
    if (std::filesystem::exists(file)) token = stripped(read_file(file));
  }
  if (has_control_byte(token)) {
    fail("the Hugging Face token holds a control character; check HF_TOKEN or the token file");
  }
  return token;
}

std::string ca_bundle() { return variable({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}); }

std::string ca_folder() { return variable({"SSL_CERT_DIR"}); }

bool is_offline() { return is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

bool avoids_links() { return is_on({"HF_HUB_DISABLE_SYMLINKS"}); }

}  // namespace lockstep::hub
