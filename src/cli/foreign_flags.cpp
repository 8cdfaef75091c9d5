#include "cli/foreign_flags.h"

#include "base/log.h"

namespace lockstep {
namespace {

struct ForeignFlags {
  const char* reason;
  std::vector<const char*> switches;
  std::vector<const char*> with_value;
  std::vector<const char*> with_optional_value;
};

// Flags that would change a reply or protect the server, such as --lora or --ssl-key-file, stay unknown and so refused.
std::vector<ForeignFlags> foreign_flags() {
  return {
      {"attention has one fused form",
       {"-no-fa,--no-flash-attn"},
       {"-mla,--mla-use", "-amb,--attention-max-batch"},
       {"-fa,--flash-attn"}},
      {"weights are always packed for the kernels, and experts fused",
       {"-rtr,--run-time-repack", "-fmoe,--fused-moe", "-no-fmoe,--no-fused-moe", "-no-fug,--no-fused-up-gate",
        "-ger,--grouped-expert-routing", "-mqkv,--merge-qkv", "-muge,--merge-up-gate-experts", "--repack",
        "-nr,--no-repack", "-gr,--graph-reuse", "-no-gr,--no-graph-reuse"}},
      {"the plan decides where weights live and run; see lockstep plan",
       {"--mmap", "--no-mmap", "--mlock", "-dio,--direct-io", "--no-host", "--op-offload", "--no-op-offload",
        "--kv-offload", "-thp,--transparent-huge-pages", "-ooae,--offload-only-active-experts"},
       {"-sm,--split-mode", "-mg,--main-gpu", "-fitt,--fit-target", "-fitc,--fit-ctx", "--fit-margin",
        "-op,--offload-policy", "-cuda,--cuda-params"},
       {"-fit,--fit"}},
      {"threads are set by --threads alone; use numactl or taskset to bind them",
       {},
       {"--numa", "-tb,--threads-batch", "--threads-http", "-C,--cpu-mask", "-Cr,--cpu-range", "--cpu-strict", "--prio",
        "--poll"}},
      {"batching and the reuse of prefixes are automatic",
       {"-cb,--cont-batching", "-nocb,--no-cont-batching", "-kvu,--kv-unified", "--swa-full", "--cache-prompt"},
       {"--cache-reuse", "-sps,--slot-prompt-similarity", "-ctxcp,--swa-checkpoints,--ctx-checkpoints",
        "-dt,--defrag-thold"}},
      {"a reply ends where the context is full", {"--no-context-shift"}, {"--keep"}, {"--context-shift"}},
      {"chat formats are built in, and --chat-format chooses one",
       {"--jinja", "--no-jinja"},
       {"--chat-template", "--chat-template-file"}},
      {"reasoning always comes apart from content, and --reasoning and --reasoning-effort switch it",
       {},
       {"--reasoning-format", "--reasoning-budget", "--chat-template-kwargs"}},
      {"the order of sampling is fixed", {}, {"--samplers"}},
      {"/metrics, /slots and /props are always there", {"--metrics", "--slots", "--props"}},
      {"a request may take as long as its client waits", {}, {"-to,--timeout"}},
      {"the command decides: run continues a text, and chat holds a conversation", {"-no-cnv,--no-conversation"}},
      {"there is no warm-up", {"--warmup", "--no-warmup"}},
      {"the log is a line for each request, on standard error",
       {"-v,--verbose", "--log-disable", "--log-timestamps", "--log-prefix", "--no-perf"},
       {"-lv,--verbosity", "--log-file", "--log-format"},
       {"--log-colors"}},
  };
}

}  // namespace

void declare_foreign_flags(Flags& flags) {
  for (const ForeignFlags& group : foreign_flags()) {
    const auto declare = [&](const std::vector<const char*>& list, const char* value_name) {
      for (const char* names : list) {
        flags.add({names, value_name, "", [names, reason = group.reason](const std::string&) {
                     log_line("{} is ignored: {}", names, reason);
                   }});
      }
    };
    declare(group.switches, "");
    declare(group.with_value, "VALUE");
    declare(group.with_optional_value, "[VALUE]");
  }
}

}  // namespace lockstep
