#include "hub/curl/checksum.h"

#include <fmt/ranges.h>

#include <array>

#include "base/error.h"

namespace lockstep::hub {

Checksum::Checksum(const RemoteFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool is_git_blob = file.hash.size() == 40;
  if (!context_ || EVP_DigestInit_ex(context_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL cannot compute the checksum of {}", file.name);
  }
  if (is_git_blob) add(fmt::format("blob {}{}", file.size, '\0'));
}

void Checksum::add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Checksum::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, ""));
}

}  // namespace lockstep::hub
