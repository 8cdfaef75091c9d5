#pragma once

#include <optional>

#include "cli/flags.h"

namespace lockstep {

inline void declare_chat_flags(Flags& flags, std::string& format, std::optional<bool>& thinking, std::string& effort) {
  flags.text("--chat-format", "NAME", format, "In place of the one that the file calls for");
  flags.add({"-rea,--reasoning", "on|off|auto", "Whether the model thinks; auto leaves it to the format",
             [&thinking](const std::string& value) {
               if (value != "on" && value != "off" && value != "auto") fail("{:?} is not on, off or auto", value);
               thinking = value == "auto" ? std::nullopt : std::optional(value == "on");
             }});
  flags.text("--reasoning-effort", "LEVEL", effort, "Such as low, high or max");
}

}  // namespace lockstep
