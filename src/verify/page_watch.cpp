#include "verify/page_watch.h"

namespace lockstep {

PageWatch::PageWatch(Model& model) {
  model.set_page_hook([record = record_](const StreamSpec& spec, Buffer& page) {
    const int64_t bytes = spec.page_size();
    spec.device->upload(std::vector(bytes, record->fill).data(), page.get(), bytes);
    ++record->made;
    record->held += bytes;
    page = Buffer(page.get(), [record, bytes, owner = page](std::byte*) { record->held -= bytes; });
  });
}

}  // namespace lockstep
