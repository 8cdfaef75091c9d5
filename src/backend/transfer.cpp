#include "backend/transfer.h"

#include <algorithm>

namespace lockstep {
namespace {

bool is_dense(const View& view) {
  return (view.heads == 1 || view.head_stride == view.width) &&
         (view.tokens <= 1 || view.token_stride == view.heads * view.width);
}

}  // namespace

void transfer_bytes(Device& from, const void* source, Device& to, void* target, int64_t bytes) {
  constexpr int64_t kPieceBytes = 1 << 20;
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(std::min(bytes, kPieceBytes));
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    const int64_t piece = std::min(kPieceBytes, bytes - done);
    from.download(static_cast<const std::byte*>(source) + done, staged.get(), piece);
    to.upload(staged.get(), static_cast<std::byte*>(target) + done, piece);
  }
}

void transfer(Device& from, View source, Device& to, View target) {
  const Scratch::Scope from_scope(from.scratch());
  const Scratch::Scope to_scope(to.scratch());
  const auto dense = [](Device& device, const View& view) {
    return is_dense(view) ? view : device.scratch().view(view.tokens, view.heads, view.width);
  };
  const View sent = dense(from, source);
  const View received = dense(to, target);
  if (!is_dense(source)) from.copy(source, sent);
  transfer_bytes(from, sent.data, to, received.data, sent.tokens * sent.heads * sent.width * 4);
  if (!is_dense(target)) to.copy(received, target);
}

View transferred(Device& from, View source, Device& to) {
  if (source.data == nullptr) return source;
  const View target = to.scratch().view(source.tokens, source.heads, source.width);
  transfer(from, source, to, target);
  return target;
}

}  // namespace lockstep
