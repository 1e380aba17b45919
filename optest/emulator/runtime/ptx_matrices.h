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

inline f64 float_at(const Fragment& fragment, int element) {
  const int format = fragment.format, bits = ELEMENT_BITS[format];
  if (format == F64) return same_bits<f64>(fragment.pairs[element]);
  const u32 word = fragment.words[element * bits / 32] >> element * bits % 32;
  return ptx_decode(word, format);  // which drops the low bits of TF32
}

// The whole matrix of which each lane has one fragment, row by row.
template <class Element, class FragmentOf, class ElementAt>
void gather(Element* matrix, FragmentOf fragment_of, ElementAt element_at) {
  const Fragment shape = fragment_of(0);
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    const Fragment& fragment = fragment_of(lane);
    each_element(shape, lane, [&](int element, int row, int column) {
      matrix[row * shape.columns + column] = element_at(fragment, element);
    });
  }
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

inline u64 dot(const f64* a, const f64* b, int length, f64 sum, int input, int output) {
  if (output == F64) {
    for (int i = 0; i < length; ++i) sum = fma(a[i], b[i], sum);
    return same_bits<u64>(sum);
  }
  const int step = input == TF32 ? 4 : 8;  // the products that the hardware adds at once
  for (int i = 0; i < length; i += step) sum = dot_step(a + i, b + i, step, sum, input, output);
  return ptx_encode(sum, output, RN, 0);
}

struct Product {  // one lane's part in D = A B + C
  enum { D, A, B, C };
  Fragment* fragments;
  int finish;
};

inline void multiply_floats(Product* const* lanes, unsigned, int) {
  using P = Product;
  static f64 values[4][MOST_ELEMENTS];
  for (int which : {P::A, P::B, P::C})
    gather(
        values[which], [&](int lane) -> auto& { return lanes[lane]->fragments[which]; }, float_at);
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    Fragment &d = lanes[lane]->fragments[P::D], &a = lanes[lane]->fragments[P::A];
    each_element(d, lane, [&](int element, int row, int column) {
      set_element(d, element,
                  dot(&values[P::A][row * a.columns], &values[P::B][column * a.columns], a.columns,
                      values[P::C][row * d.columns + column], a.format, d.format));
    });
  }
}

inline void multiply_integers(Product* const* lanes, unsigned, int) {
  using P = Product;
  constexpr int STEP = 16;  // every k is a multiple, and a loop of fixed length is vectorised
  alignas(2 * STEP) static s16 factors[3][MOST_ELEMENTS];
  for (int which : {P::A, P::B}) {
    const int format = lanes[0]->fragments[which].format, bits = ELEMENT_BITS[format];
    const int sign = format == S4 || format == S8 ? 1 << (bits - 1) : 0;
    gather(
        factors[which], [&](int lane) -> auto& { return lanes[lane]->fragments[which]; },
        [=](const Fragment& fragment, unsigned element) {
          const int code = fragment.words[element * bits / 32] >> element * bits % 32;
          return (code & ((1 << bits) - 1) ^ sign) - sign;
        });
  }
  const int length = lanes[0]->fragments[P::A].columns;
  const bool saturates = lanes[0]->finish & SATFINITE;
  const Fragment shape = lanes[0]->fragments[P::D];
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    Fragment* own = lanes[lane]->fragments;
    each_element(shape, lane, [&](int element, int row, int column) {
      const s16 *a = &factors[P::A][row * length], *b = &factors[P::B][column * length];
      s64 total = s32(own[P::C].words[element]);
      for (const s16* end = a + length; a < end; a += STEP, b += STEP) {
        s32 sum = 0;
        for (int i = 0; i < STEP; ++i) sum += a[i] * b[i];
        total += sum;
      }
      own[P::D].words[element] = saturates ? ptx_saturate(total, 32, true) : total;
    });
  }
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

struct Move {  // one lane's part in a wmma load or store
  Fragment& fragment;
  int use, transposed;
  u64 address, stride;
};

// The matrix passes through a dense copy, so that memory is checked a line at a time, each by a
// lane of its own. A line is a row, or a column if the matrix is transposed.
template <class Element>
void move_matrix(Move* const* lanes, unsigned, int site) {
  const Move& first = *lanes[0];
  const Fragment shape = first.fragment;
  const bool transposed = first.transposed, stores = first.use & WRITE;
  const int lines = transposed ? shape.columns : shape.rows;
  const int length = transposed ? shape.rows : shape.columns;
  const u32 line_bytes = length * sizeof(Element), piece = std::min(line_bytes, WIDEST_ACCESS);
  const u64 address = memory.resolve(first.address), step = first.stride * sizeof(Element);
  for (int lane = 1; lane < WARP_SIZE; ++lane)
    if (lanes[lane]->address != first.address || lanes[lane]->stride != first.stride)
      current_thread += lane, report("uneven_matrix", site);
  for (u64 line : {address, address + step})
    if (line % ROW_ALIGNMENT) memory.misaligned(line, ROW_ALIGNMENT, site);

  Element dense[MOST_ELEMENTS];
  const int row_step = transposed ? 1 : length, column_step = transposed ? length : 1;
  const auto each_pair = [&](auto copy) {
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      char* held = reinterpret_cast<char*>(lanes[lane]->fragment.words);
      each_element(shape, lane, [&](int element, int row, int column) {
        copy(held + element * sizeof(Element), &dense[row * row_step + column * column_step]);
      });
    }
  };
  if (stores) each_pair([](void* held, void* own) { memcpy(own, held, sizeof(Element)); });
  access_as_warp([&](int line) {
    for (u32 at = 0; line < lines && at < line_bytes; at += piece) {
      void* stored = ptx_access(address + line * step + at, piece, first.use, site);
      void* own = reinterpret_cast<char*>(dense) + line * line_bytes + at;
      memcpy(stores ? stored : own, stores ? own : stored, piece);
    }
  });
  if (stores) return;
  each_pair([](void* held, void* own) { memcpy(held, own, sizeof(Element)); });
  if (shape.format != F16) return;
  // A float16 fragment always has eight registers, so those of a small matrix repeat.
  const size_t used = lines * line_bytes / WARP_SIZE / sizeof(u32);
  for (int lane = 0; lane < WARP_SIZE; ++lane) {
    auto& words = lanes[lane]->fragment.words;
    for (size_t word = used; word < std::size(words); ++word) words[word] = words[word - used];
  }
}

// A lane's two elements of the 8 x 8 matrix whose rows are `rows`, or of its transpose.
inline u32 matrix_word(const u16 rows[][TILE_ROWS], int lane, bool transposed) {
  const int row = lane / LANES_PER_ROW, column = lane % LANES_PER_ROW * 2;
  return transposed ? rows[column][row] | u32(rows[column + 1][row]) << 16
                    : rows[row][column] | u32(rows[row][column + 1]) << 16;
}

extern "C" {

void ptx_multiply(Fragment d_a_b_c[4], int finish, u32 site) {
  Product own = {d_a_b_c, finish};
  scheduler.whole_warp(own, site, d_a_b_c->format == S32 ? multiply_integers : multiply_floats);
}

void ptx_move_fragment(Fragment* fragment, int use, u64 address, u32 stride, int transposed,
                       u32 site) {
  constexpr Scheduler::Step<Move> BY_SIZE[] = {move_matrix<u8>, move_matrix<u16>, move_matrix<u32>,
                                               move_matrix<u64>};
  Move own = {*fragment, use, transposed, address, stride};
  scheduler.whole_warp(own, site, BY_SIZE[__builtin_ctz(ELEMENT_BITS[fragment->format] / 8)]);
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
