#pragma once

#include "model/loader.h"
#include "model/model.h"

namespace lockstep {

std::unique_ptr<Architecture> load_deepseek2(Loader& loader);  // and deepseek32
std::unique_ptr<Architecture> load_deepseek4(Loader& loader);
std::unique_ptr<Architecture> load_deepseek41(Loader& loader);
std::unique_ptr<Architecture> load_llama(Loader& loader);  // and the Qwen family

}  // namespace lockstep
