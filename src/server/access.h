#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace lockstep::api {

struct AccessOptions {
  std::string host = "127.0.0.1";  // where the server listens
  std::vector<std::string> keys;
  std::vector<std::string> origins;  // of other sites whose pages may call it; "*" for all
  std::vector<std::string> names;    // that a Host header may give besides loopback's own
};

// Who may use the server.
class Access {
 public:
  // Makes up a key if the address is not loopback and there is none.
  explicit Access(AccessOptions options);

  const std::string& generated_key() const { return generated_key_; }  // empty if none was made up
  // An ApiError for what another site's page sends, be it directly or through a name that it has pointed at loopback.
  void check_source(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;
  // Lets the page of an allowed origin read the response.
  void add_cors_headers(const HttpRequest& request, HttpResponse& response) const;

 private:
  bool allows_origin(const std::string& origin) const;

  AccessOptions options_;
  std::string generated_key_;
};

}  // namespace lockstep::api
