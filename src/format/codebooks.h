#pragma once

// The grids of the IQ types. An entry gives the values of 8 or 4 neighbouring columns.

#include <array>
#include <cstddef>
#include <cstdint>

namespace lockstep {

template <size_t kEntries, size_t kColumns>
using Grid = std::array<std::array<int8_t, kColumns>, kEntries>;

extern const Grid<2048, 8> kIq1Grid;  // IQ1_S and IQ1_M
extern const Grid<256, 8> kIq2XxsGrid;
extern const Grid<512, 8> kIq2XsGrid;
extern const Grid<1024, 8> kIq2SGrid;
extern const Grid<256, 4> kIq3XxsGrid;
extern const Grid<512, 4> kIq3SGrid;

}  // namespace lockstep
