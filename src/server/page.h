#pragma once

#include <span>
#include <string_view>

namespace lockstep {

struct PageFile {
  std::string_view path;  // of its URL: "/" or "/page/NAME"
  std::string_view content_type;
  std::string_view bytes;
};

// The files of src/server/page/, which the library lockstep_page embeds. They hold no secrets and are served without an
// API key, since it is the page that asks for one.
std::span<const PageFile> page_files();

// The Content-Security-Policy to send with each: the page's own files and this server's API, and no HTML from strings.
inline constexpr std::string_view kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

}  // namespace lockstep
