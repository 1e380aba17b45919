// Tensor cores: mma, wmma, ldmatrix and movmatrix. Each runs once for a warp, when all have come.
#pragma once

#include "ptx_hooks.h"
#include "ptx_numbers.h"

constexpr int ELEMENT_BITS[] = {16, 16, 32, 32, 64, 8, 8, 4, 4, 8, 8, 32};  // by Format
constexpr int TILE_ROWS = 8, LANES_PER_ROW = 4;
constexpr int MOST_ELEMENTS = 16 * 64;  // of A in m16n8k64
constexpr u32 ROW_ALIGNMENT = 16;       // bytes, for the rows that wmma and ldmatrix address

// Every fragment has one layout. The matrix is cut into tiles of eight rows, taken down before
// across. Four lanes share a row of a tile, and each holds a run of it: a register's worth of
// A or B, or two elements of an accumulator. The PTX manual leaves wmma's layout open, and this is
// mma's. Calls `visit(element of the fragment, row, column)`.
template <class Visit>
void each_element(const Fragment& matrix, int lane, Visit visit) {
  const int run = matrix.is_accumulator ? 2 : std::max(32 / ELEMENT_BITS[matrix.format], 1);
  int element = 0;
  for (int column = lane % LANES_PER_ROW * run; column < matrix.columns;
       column += LANES_PER_ROW * run)
    for (int row = lane / LANES_PER_ROW; row < matrix.rows; row += TILE_ROWS)
      for (int i = 0; i < run; ++i) visit(element++, row, column + i);
}

inline f64 element_value(const Fragment& fragment, int element) {
  const int format = fragment.format, bits = ELEMENT_BITS[format];
  if (format == F64) return same_bits<f64>(fragment.pairs[element]);
  const u32 word = fragment.words[element * bits / 32] >> element * bits % 32;
  if (format < S4) return ptx_decode(word, format);  // which drops the low bits of TF32
  return s64(ptx_extract(word, 0, bits, 32, format != U4 && format != U8));
}

inline void set_element(Fragment& fragment, int element, u64 code) {
  const int bytes = ELEMENT_BITS[fragment.format] / 8;
  memcpy(reinterpret_cast<char*>(fragment.words) + element * bytes, &code, bytes);
}

// One step of an A100's dot product. The products are exact. They and the running sum are aligned
// to the largest exponent among them, cut off 24 bits below it, and added; a float32 result is cut
// off again, and a float16 one is rounded to nearest. A product's exponent is the sum of its
// factors', even where their fractions multiply to 2 or more.
inline f64 dot_step(const f64* a, const f64* b, int count, f64 sum, int input, int output) {
  constexpr int KEPT_BITS = 24;
  f64 plain = sum;
  int top = exponent_in(sum ? output : F32, sum);
  for (int i = 0; i < count; ++i) {
    plain += a[i] * b[i];
    if (a[i] && b[i]) top = std::max(top, exponent_in(input, a[i]) + exponent_in(input, b[i]));
  }
  if (!isfinite(plain)) return plain;
  const f64 scale = power_of_two(KEPT_BITS - top);
  s64 units = sum * scale;
  for (int i = 0; i < count; ++i) units += s64(a[i] * b[i] * scale);
  const f64 total = units / scale;
  if (output == F32 && isinf(f32(total))) return f32(total);  // overflow is not cut off
  return ptx_decode(ptx_encode(total, output, output == F32 ? RZ : RN, 0), output);
}

inline u64 dot(const f64* a, const f64* b, int length, f64 sum, int input, int output, int finish) {
  if (output == F64 || output == S32) {  // a double holds such sums of integers exactly
    for (int i = 0; i < length; ++i) sum = fma(a[i], b[i], sum);
    if (output == F64) return same_bits<u64>(sum);
    return finish & SATFINITE ? ptx_to_integer(sum, F64, 32, true) : s64(sum);
  }
  const int step = input == TF32 ? 4 : 8;  // the products that the hardware adds at once
  for (int i = 0; i < length; i += step) sum = dot_step(a + i, b + i, step, sum, input, output);
  return ptx_encode(sum, output, RN, 0);
}

// Calls `visit` as each lane in turn. The instruction waits for the warp and ends for all of it
// at once, so it orders memory as a __syncwarp on either side would.
template <class Visit>
void access_as_warp(Visit visit) {
  const unsigned first = current_thread / WARP_SIZE * WARP_SIZE;
  ordering.sync_warp(first, ALL_LANES);
  for (int lane = 0; lane < WARP_SIZE; ++lane) current_thread = first + lane, visit(lane);
  ordering.sync_warp(first, ALL_LANES);
}

// A lane's two elements of the 8 x 8 matrix whose rows are `rows`, or of its transpose.
inline u32 matrix_word(const u16 rows[][TILE_ROWS], int lane, bool transposed) {
  const int row = lane / LANES_PER_ROW, column = lane % LANES_PER_ROW * 2;
  return transposed ? rows[column][row] | u32(rows[column + 1][row]) << 16
                    : rows[row][column] | u32(rows[row][column + 1]) << 16;
}

extern "C" {

void ptx_multiply(Fragment d_a_b_c[4], int finish, u32 site) {
  struct Lane {
    Fragment* fragments;
    int finish;
  } own = {d_a_b_c, finish};
  scheduler.whole_warp<Lane>(own, site, [](Lane* const* lanes, unsigned, int) {
    enum { D, A, B, C };
    static f64 values[4][MOST_ELEMENTS];
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      for (int which : {A, B, C}) {
        const Fragment& fragment = lanes[lane]->fragments[which];
        each_element(fragment, lane, [&](int element, int row, int column) {
          values[which][row * fragment.columns + column] = element_value(fragment, element);
        });
      }
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      Fragment &d = lanes[lane]->fragments[D], &a = lanes[lane]->fragments[A];
      each_element(d, lane, [&](int element, int row, int column) {
        set_element(
            d, element,
            dot(&values[A][row * a.columns], &values[B][column * a.columns], a.columns,
                values[C][row * d.columns + column], a.format, d.format, lanes[lane]->finish));
      });
    }
  });
}

void ptx_move_fragment(Fragment* fragment, int use, u64 address, u32 stride, int transposed,
                       u32 site) {
  struct Lane {
    Fragment& fragment;
    int use, transposed;
    u64 address, stride;
  } own = {*fragment, use, transposed, address, stride};
  scheduler.whole_warp<Lane>(own, site, [](Lane* const* lanes, unsigned, int site) {
    access_as_warp([&](int lane) {
      const Lane& self = *lanes[lane];
      const int size = ELEMENT_BITS[self.fragment.format] / 8;
      for (u64 row : {self.address, self.address + self.stride * size})
        if (row % ROW_ALIGNMENT) memory.misaligned(row, ROW_ALIGNMENT, site);
      char* held = reinterpret_cast<char*>(self.fragment.words);
      each_element(self.fragment, lane, [&](int element, int row, int column) {
        const u64 index = self.transposed ? column * self.stride + row : row * self.stride + column;
        void* stored = ptx_access(self.address + index * size, size, self.use, site);
        if (self.use & WRITE)
          memcpy(stored, held + element * size, size);
        else
          memcpy(held + element * size, stored, size);
      });
      // A float16 fragment always has eight registers, so those of a small matrix repeat.
      const size_t used = self.fragment.rows * self.fragment.columns / WARP_SIZE * size;
      for (size_t byte = used; byte < sizeof self.fragment.words; ++byte)
        held[byte] = held[byte - used];
    });
  });
}

void ptx_load_matrices(u32 words[4], int count, int transposed, u64 row, u32 site) {
  struct Lane {
    u32* words;
    int count, transposed;
    u64 row;
  } own = {words, count, transposed, row};
  scheduler.whole_warp<Lane>(own, site, [](Lane* const* lanes, unsigned, int site) {
    u16 rows[WARP_SIZE][TILE_ROWS];
    access_as_warp([&](int lane) {
      if (lane < lanes[0]->count * TILE_ROWS)
        memcpy(rows[lane], ptx_access(lanes[lane]->row, sizeof *rows, READ, site), sizeof *rows);
    });
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      for (int matrix = 0; matrix < lanes[0]->count; ++matrix)
        lanes[lane]->words[matrix] =
            matrix_word(rows + matrix * TILE_ROWS, lane, lanes[0]->transposed);
  });
}

u32 ptx_transpose_matrix(u32 word, u32 site) {
  scheduler.whole_warp<u32>(word, site, [](u32* const* lanes, unsigned, int) {
    u16 rows[TILE_ROWS][TILE_ROWS];
    for (int lane = 0; lane < WARP_SIZE; ++lane)
      memcpy(&rows[lane / LANES_PER_ROW][lane % LANES_PER_ROW * 2], lanes[lane], sizeof(u32));
    for (int lane = 0; lane < WARP_SIZE; ++lane) *lanes[lane] = matrix_word(rows, lane, true);
  });
  return word;
}

}  // extern "C"
