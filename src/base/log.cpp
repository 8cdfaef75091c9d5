#include "base/log.h"

#include <fmt/format.h>

#include <array>

namespace lockstep {

void write_log(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::string size_text(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace lockstep
