#pragma once

#include <memory>

#include "model/model.h"

namespace lockstep {

constexpr std::byte kNanFill{0xFF};        // a NaN in every cache type
constexpr std::byte kPlausibleFill{0x3E};  // an ordinary number in every cache type

// Fills a model's new pages of state, so that reading a row that nobody wrote changes the result, and counts them.
class PageWatch {
 public:
  explicit PageWatch(Model& model);

  void fill_with(std::byte fill) { record_->fill = fill; }
  int64_t bytes_held() const { return record_->held; }
  int64_t pages_made() const { return record_->made; }

 private:
  struct Record {
    std::byte fill = kNanFill;
    int64_t held = 0;
    int64_t made = 0;
  };

  std::shared_ptr<Record> record_ = std::make_shared<Record>();  // shared with the model and the pages
};

}  // namespace lockstep
