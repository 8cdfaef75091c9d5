// One token's heads against a tile whose rows hold a key or a value for each group. So few queries share a row that
// reading it takes the time, so the groups go through the rows together, in the order in which they lie, and no more
// than a panel is prepared at once. The bits are those of a prepared tile.

#if defined(LOCKSTEP_ATTENTION_IN_PLACE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_IN_PLACE_INL_H
#undef LOCKSTEP_ATTENTION_IN_PLACE_INL_H
#else
#define LOCKSTEP_ATTENTION_IN_PLACE_INL_H
#endif

#include "backend/cpu/kernels/attention_steps-inl.h"

#if LOCKSTEP_HAS_KERNELS
HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

class InPlaceAttention {
 public:
  static int64_t space_bytes(const TileShape& shape, int64_t heads) {
    const Layout layout(shape);
    return 4 * (layout.end + heads * (kAttentionTile + layout.value_columns)) +
           round_up(heads * int64_t{sizeof(FoldFactors)}, 64);
  }

  static void attend(const TileShape& shape, const TileRows& rows, const std::byte* queries, int64_t group_heads,
                     Softmaxes softmaxes, std::byte* space) {
    const InPlaceAttention tile(shape, rows, group_heads, space);
    tile.find_logits(reinterpret_cast<const int32_t*>(queries));
    for (int64_t head = 0; head < tile.heads_; ++head) {
      tile.folds_[head] = weigh_tile(tile.logits_[head], rows.count, softmaxes[head]);
    }
    tile.weigh_values();
    for (int64_t head = 0; head < tile.heads_; ++head) {
      const float* sums = tile.sums_ + head * tile.layout_.value_columns;
      for (int64_t i = 0; i < shape.value_width; i += kLanes) {
        tile.folds_[head].apply(hn::Load(kF32, sums + i), softmaxes[head].values() + i);
      }
    }
  }

 private:
  using Layout = TileLayout<FloatFormat>;

  InPlaceAttention(const TileShape& shape, const TileRows& rows, int64_t group_heads, std::byte* space)
      : shape_(shape),
        layout_(shape),
        rows_(rows),
        group_heads_(group_heads),
        heads_(rows.groups * group_heads),
        panel_(reinterpret_cast<int32_t*>(space)),
        logits_(reinterpret_cast<TileLogits*>(panel_ + layout_.end)),
        sums_(logits_[heads_]),
        folds_(reinterpret_cast<FoldFactors*>(sums_ + heads_ * layout_.value_columns)) {}

  // The groups' columns of a panel's rows, which are read next. Each call of ask() is for one more of `parts`.
  class RowsAhead {
   public:
    RowsAhead(const PartSource& rows, int64_t parts)
        : row_(rows.rows),
          end_(row_ + std::min<int64_t>(rows.count, kPanelColumns)),
          first_byte_(cached_bytes(rows.type, rows.first_column)),
          end_byte_(cached_bytes(rows.type, rows.first_column + rows.columns)),
          part_lines_(ceil_div(kPanelColumns * ceil_div(end_byte_ - first_byte_, 64), parts)),
          offset_(first_byte_) {}

    HWY_INLINE void ask() {
      int64_t offset = offset_;
      for (int64_t left = part_lines_; left > 0 && row_ < end_; --left) {
        prefetch_line(*row_ + offset);
        offset += 64;
        if (offset < end_byte_) continue;
        offset = first_byte_;
        ++row_;
      }
      offset_ = offset;
    }

   private:
    const std::byte* const* row_;
    const std::byte* const* end_;
    int64_t first_byte_;
    int64_t end_byte_;
    int64_t part_lines_;
    int64_t offset_;
  };

  // `group` counts from the first of the rows' groups.
  PartSource keys_at(int64_t row, int64_t group, int64_t groups) const {
    return {shape_.key_type, rows_.keys + row, rows_.count - row, (rows_.first_group + group) * shape_.key_width,
            groups * shape_.key_width};
  }
  PartSource values_at(int64_t row, int64_t group, int64_t groups) const {
    return {shape_.value_type, rows_.values + row, rows_.count - row, (rows_.first_group + group) * shape_.value_width,
            groups * shape_.value_width};
  }
  // A group asks with each batch that it writes, and with each of its products.
  int64_t asks(int64_t products) const { return rows_.groups * (kPanelColumns / kBatchRows + products); }

  HWY_INLINE void write_panel(const PartSource& from, bool as_keys, RowsAhead& ahead) const {
    int32_t* words = panel_ + Layout::kKeys;
    write_part<FloatFormat>(
        from,
        {reinterpret_cast<float*>(panel_), as_keys ? words : nullptr, words, as_keys ? 0 : layout_.value_columns,
         kPanelColumns, reinterpret_cast<float*>(panel_ + layout_.decoded_rows), layout_.decoded_stride},
        [&](int64_t) HWY_ATTR { ahead.ask(); });
  }

  struct Logits {
    template <int kQueries>
    HWY_NOINLINE static void run(int64_t first, const InPlaceAttention& tile, const int32_t* queries, int64_t head,
                                 int64_t row, RowsAhead* ahead) {
      const int64_t stride = tile.layout_.query_words();
      queries += (head + first) * stride;
      Floats sums[kQueries][kPanelVectors];
      clear_sums(sums);
      for (int64_t column = 0; column < tile.layout_.key_words; column += kPaddedColumns) {
        ahead->ask();
        multiply_panel<FloatFormat>(queries + Layout::kQueryHeader + column, stride,
                                    tile.panel_ + Layout::kKeys + column * kPanelColumns, kPaddedColumns, sums);
      }
      LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
        const Floats factor = hn::BitCast(kF32, broadcast_word(queries + q * stride));
        LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          hn::Store(hn::MulAdd(sums[q][v], factor, hn::Zero(kF32)), kF32,
                    tile.logits_[head + first + q] + row + v * kLanes);
        }
      }
    }
  };

  void find_logits(const int32_t* queries) const {
    for (int64_t first = 0; first < rows_.count; first += kPanelColumns) {
      const int64_t end = first + kPanelColumns;
      RowsAhead ahead(end < rows_.count ? keys_at(end, 0, rows_.groups) : values_at(0, 0, rows_.groups),
                      asks(layout_.key_words / kPaddedColumns));
      for (int64_t group = 0; group < rows_.groups; ++group) {
        write_panel(keys_at(first, group, 1), true, ahead);
        for_even_runs<kMostQueries, Logits>(group_heads_, *this, queries, group * group_heads_, first, &ahead);
      }
    }
  }

  struct Values {
    template <int kQueries>
    HWY_NOINLINE static void run(int64_t first, const InPlaceAttention& tile, int64_t head, int64_t row,
                                 RowsAhead* ahead) {
      const int64_t stride = tile.layout_.value_columns;
      const int64_t depth = std::min<int64_t>(kPanelColumns, tile.rows_.count - row);
      const auto* weights = reinterpret_cast<const int32_t*>(tile.logits_[head + first] + row);
      const int32_t* panel = tile.panel_ + Layout::kKeys;
      float* totals = tile.sums_ + (head + first) * stride;
      for (const float* end = totals + stride; totals < end;
           totals += kPanelColumns, panel += kPanelColumns * kPanelColumns) {
        ahead->ask();
        Floats sums[kQueries][kPanelVectors];
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
          LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[q][v] =
              hn::Load(kF32, totals + q * stride + v * kLanes);
        }
        multiply_panel<FloatFormat>(weights, kAttentionTile, panel, depth, sums);
        LOCKSTEP_UNROLL for (int q = 0; q < kQueries; ++q) {
          LOCKSTEP_UNROLL for (int v = 0; v < kPanelVectors; ++v)
              hn::Store(sums[q][v], kF32, totals + q * stride + v * kLanes);
        }
      }
    }
  };

  void weigh_values() const {
    std::fill_n(sums_, heads_ * layout_.value_columns, 0.0f);
    for (int64_t first = 0; first < rows_.count; first += kPanelColumns) {
      RowsAhead ahead(values_at(std::min(first + kPanelColumns, rows_.count), 0, rows_.groups),
                      asks(layout_.value_columns / kPanelColumns));
      for (int64_t group = 0; group < rows_.groups; ++group) {
        write_panel(values_at(first, group, 1), false, ahead);
        for_even_runs<kMostQueries, Values>(group_heads_, *this, group * group_heads_, first, &ahead);
      }
    }
  }

  const TileShape& shape_;
  const Layout layout_;
  const TileRows& rows_;
  int64_t group_heads_;
  int64_t heads_;
  int32_t* panel_;      // the start of a tile
  TileLogits* logits_;  // [heads], and then their weights
  float* sums_;         // [heads, value columns]
  FoldFactors* folds_;
};

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // LOCKSTEP_HAS_KERNELS

#endif
