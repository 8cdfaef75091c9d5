#include "cluster/lent_pass.h"

#include <cstring>

namespace lockstep {
namespace {

int64_t first_token_read(const Model& model, const Run& run) {
  return std::max<int64_t>(0, run.first - model.architecture().look_back());
}

// Those that a layer writes or reads.
std::vector<int> streams_of(const Model& model, int layer) {
  std::vector<int> streams;
  for (int index = 0; index < std::ssize(model.streams()); ++index) {
    const StreamSpec& spec = model.streams()[index];
    if (spec.layer == layer || std::ranges::contains(spec.later_readers, layer)) streams.push_back(index);
  }
  return streams;
}

int64_t array_bytes(const View& array) { return array.tokens * array.heads * array.width * int64_t{sizeof(float)}; }

}  // namespace

void order_pass(RemoteRank& rank, const Model& model, const Stage& stage, std::span<const Run> runs, bool is_observed) {
  MessageWriter& order = is_observed ? rank.ask(Order::BeginPass) : rank.order(Order::BeginPass);
  order.numbers(is_observed, runs.size());
  for (const Run& run : runs) {
    order.numbers(run.first, run.end);
    for (const Token token : run.sequence->tokens().first(run.end).subspan(first_token_read(model, run)))
      order.numbers(token);
    for (int layer = stage.first; layer <= stage.end; ++layer) order.numbers(run.schedule->input_from(layer));
  }
}

void order_layer(RemoteRank& rank, const Model& model, int layer, std::span<const Run> runs) {
  Device& reader = model.placement().state_device(layer);
  const std::vector<int> streams = streams_of(model, layer);
  std::vector<int64_t> written_ends;
  for (const Run& run : runs) {
    for (const int index : streams) {
      const StreamSpec& spec = model.streams()[index];
      written_ends.push_back(run.sequence->stream_on(reader, index, RemoteRank::transfer).end());
      if (spec.layer == layer) run.sequence->stream(index).extend(spec, spec.rows_after(run.end));
    }
  }
  MessageWriter& order = rank.order(Order::RunLayer);
  for (auto written_end = written_ends.begin(); const Run& run : runs) {
    for (const int index : streams) {
      const Stream& stream = run.sequence->stream_on(reader, index);
      rank.write_pages(order.numbers(stream.first(), *written_end++), stream.pages());
    }
    run.trim_tails(layer);
  }
}

void order_end_of_pass(RemoteRank& rank) {
  rank.order(Order::EndPass);
  rank.flush();
}

void send_activations(Mailbox& mailbox, const Pass* pass) {
  MessageWriter message;
  message.numbers(pass != nullptr);
  const std::span<const View> arrays = pass && pass->tokens() > 0 ? pass->all_carried() : std::span<const View>();
  int64_t most_bytes = 0;
  for (const View& array : arrays) most_bytes += 2 * int64_t{sizeof(int64_t)} + array_bytes(array);
  message.reserve(most_bytes);
  for (const View& array : arrays) {
    message.numbers(array.heads, array.width);
    if (array.width == 0) continue;
    assert(array.token_stride == array.heads * array.width);
    pass->device().download(array.data, message.room(array_bytes(array)), array_bytes(array));
  }
  mailbox.send((mailbox.rank() + 1) % mailbox.ranks(), Channel::Activations, message);
}

bool receive_activations(Mailbox& mailbox, Pass* pass) {
  const int previous = (mailbox.rank() + mailbox.ranks() - 1) % mailbox.ranks();
  MessageReader message = mailbox.receive(previous, Channel::Activations);
  if (!message.number<bool>()) return false;
  if (pass == nullptr || pass->tokens() == 0) return true;
  pass->resume();
  while (!message.at_end()) {
    const int64_t heads = message.number();
    const int64_t width = message.number();
    const View array = width > 0 ? pass->allocate(heads, width) : pass->allocate_if(false, 0);
    if (width > 0) pass->device().upload(message.bytes(array_bytes(array)), array.data, array_bytes(array));
    pass->carry(array);
  }
  return true;
}

void deliver_observations(MessageReader& message, const Pass::LayerObserver& observer) {
  std::vector<float> residual;
  while (!message.at_end()) {
    Pass::Slot slot{};
    int layer = 0;
    message.read(slot.run, slot.position, layer);
    residual.resize(message.number());
    const auto bytes = static_cast<int64_t>(std::span(residual).size_bytes());
    std::memcpy(residual.data(), message.bytes(bytes), bytes);
    observer(slot, layer, residual);
  }
}

BorrowedPass::BorrowedPass(Mailbox& mailbox, const Model& model, const Stage& stage, MessageReader& order)
    : mailbox_(mailbox), model_(model), layer_(stage.first), is_observed_(order.number<bool>()), runs_(order.number()) {
  for (Run& run : runs_) {
    order.read(run.first, run.end);
    std::vector<Token> tokens(run.end);
    for (Token& token : std::span(tokens).subspan(first_token_read(model, run))) order.read(token);
    run.sequence = &sequences_.emplace_back(model.streams());
    run.sequence->append(tokens);
    std::vector<int64_t> input_from(stage.end + 1);
    for (int64_t& position : std::span(input_from).subspan(stage.first)) order.read(position);
    run.schedule = &schedules_.emplace_back(std::move(input_from));
  }
  if (!receive_activations(mailbox, &pass_.emplace(model, runs_, stage.first))) pass_.reset();
  observations_.text("");
}

void BorrowedPass::run_layer(MessageReader& order, RankPages& pages) {
  Device& reader = model_.placement().state_device(layer_);
  const std::vector<int> streams = streams_of(model_, layer_++);
  for (const Run& run : runs_) {
    for (const int index : streams) {
      const int64_t first = order.number();
      const int64_t written_end = order.number();
      run.sequence->borrow(reader, index, Stream(first, written_end, pages.read_pages(order)));
    }
  }
  const auto observe = [&](Pass::Slot slot, int layer, std::span<const float> residual) {
    observations_.numbers(slot.run, slot.position, layer, residual.size()).bytes(std::as_bytes(residual));
  };
  if (pass_) pass_->run_layer(is_observed_ ? Pass::LayerObserver(observe) : nullptr);
}

void BorrowedPass::end() {
  model_.file().require_unchanged();
  send_activations(mailbox_, pass_ ? &*pass_ : nullptr);
  if (is_observed_) mailbox_.send(0, Channel::Replies, observations_);
}

}  // namespace lockstep
