#pragma once

#include <openssl/evp.h>

#include <memory>
#include <string>
#include <string_view>

#include "hub/hub_client.h"

namespace lockstep::hub {

// A running hash of the kind that the hub lists for a file.
class Checksum {
 public:
  explicit Checksum(const RemoteFile& file);

  void add(std::string_view bytes);
  std::string finish();  // in hexadecimal

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_;
};

}  // namespace lockstep::hub
