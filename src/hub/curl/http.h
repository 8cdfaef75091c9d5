#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace lockstep::hub {

struct HttpBody {
  // How many bytes the receiver holds. Each attempt asks for the rest.
  std::function<int64_t()> received;
  // Called when the server sends the whole body although only the rest was asked for.
  std::function<void()> restart;
  std::function<void(std::string_view)> append;
};

// Fetches `target` ("/api/...") from the endpoint, and tries again after failures that may pass. The token goes to the
// endpoint only, never to the host of a redirect. Errors name `subject`. Returns the reply's Link header, if any.
std::string http_get(const std::string& target, std::string_view subject, const HttpBody& body);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace lockstep::hub
