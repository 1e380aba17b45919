// What translated PTX calls in the worker. The translation is C, and includes this file.
// A `site` numbers the source line that an instruction came from.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef unsigned __int128 u128;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#ifndef __cplusplus
// A PTX register holds bits, to which each instruction gives a type.
typedef union {
  u8 u8;
  u16 u16;
  u32 u32;
  u64 u64;
  s8 s8;
  s16 s16;
  s32 s32;
  s64 s64;
  f32 f32;
  f64 f64;
} Register;

extern struct {
  u32 x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;
extern u32 current_thread;
extern char optest_parameters[];
#endif

// Shared and local addresses are 32-bit offsets into these windows of the generic address space.
// Neither starts at a multiple of 2^32, so a generic address cut to 32 bits is out of bounds.
#define SHARED_WINDOW 0x80080000000ull
#define LOCAL_WINDOW 0x40080000000ull
#define IN_WINDOW(address, window) ((u64)(address) - (window) < 1ull << 32)

enum Use { READ, WRITE, ATOMIC, EXCHANGE, VOLATILE = 4, GLOBAL_ONLY = 8 };  // a kind, and flags
enum Format { F16, BF16, TF32, F32, F64, E4M3, E5M2, S4, U4, S8, U8, S32 };
enum Rounding { RN, RZ, RM, RP, RNA, TO_ODD };
enum Finish { FTZ = 1, SAT = 2, RELU = 4, SATFINITE = 8 };  // flags: what is done to a result
enum Arithmetic { ADD, SUB, MUL, DIV, FMA, SQRT };
enum Shuffle { UP, DOWN, BFLY, IDX };
enum Reduction { SUM, MIN, MAX, AND, OR, XOR };

extern u32 ptx_site;  // of the last branch or call, for a timeout or a crash

// Memory. ptx_access checks an access, and returns where to make it.
void* ptx_access(u64 address, u32 size, int use, u32 site);
u32 ptx_push_local(u32 size);
void ptx_pop_local(u32 frame);
void ptx_fence(int whole_device);
void ptx_copy_async(u64 target, u64 source, u32 size, u32 source_size, u32 site);
void ptx_commit_copies(void);
void ptx_wait_for_copies(u32 groups_left);

// Threads. Each returns once all the threads concerned have called it.
u32 ptx_barrier(int predicate, int label, u32 site);
u32 ptx_counted_barrier(int predicate, u32 barrier, u32 threads, int waits, u32 site);
void ptx_sync_warp(u32 mask, u32 site);
u32 ptx_active_mask(u32 site);
u32 ptx_ballot(int predicate, u32 mask, u32 site);
u32 ptx_match(u64 value, u32 mask, u32 site);
u64 ptx_shuffle(int mode, u32 value, u32 b, u32 c, u32 mask, u32 site);  // bit 32: in range
u32 ptx_reduce(int reduction, s64 value, u32 mask, u32 site);
void ptx_yield(void);
u64 ptx_clock(void);
u32 ptx_dynamic_shared_bytes(void);

// mbarriers. A state has the phase in its high word, and the arrivals then pending in its low one.
void ptx_init_mbarrier(u64 address, u32 count, u32 site);
void ptx_invalidate_mbarrier(u64 address, u32 site);
u64 ptx_arrive(u64 address, u32 count, int drops, int may_complete, u32 site);
void ptx_arrive_after_copies(u64 address, int is_counted, u32 site);
int ptx_test_phase(u64 address, u32 parity, u32 site);

void ptx_report(const char* finding, u32 site);
u64 ptx_divide_by_zero(u32 site);
int ptx_printf(u64 format, u64 arguments, u32 site);

// Floating point. Every format's values are exact as doubles.
f64 ptx_decode(u32 bits, int format);
u32 ptx_encode(f64 value, int format, int rounding, int finish);
f32 ptx_single(f32 value, int finish);
f64 ptx_double(f64 value, int finish);
f64 ptx_flush(f64 value, int format);
f64 ptx_directed(int arithmetic, int format, int rounding, f64 a, f64 b, f64 c);
f64 ptx_fma_to_odd(f64 a, f64 b, f64 c);
f64 ptx_extreme(int reduction, int keeps_nan, f64 a, f64 b);
f64 ptx_integral(f64 value, int rounding);
f64 ptx_from_integer(long double value, int rounding);
u64 ptx_to_integer(f64 value, int format, int bits, int is_signed);

// Integers and bits.
u64 ptx_saturate(s128 value, int bits, int is_signed);
u64 ptx_reverse(u64 value, int bits);
u32 ptx_find_top(u64 value, int bits, int is_signed, int as_shift);
u32 ptx_find_nth(u32 mask, u32 base, s32 offset);
u64 ptx_extract(u64 value, u8 start, u8 length, int bits, int is_signed);
u64 ptx_insert(u64 field, u64 value, u8 start, u8 length, int bits);
u32 ptx_permute(u32 low, u32 high, u32 selectors);
u32 ptx_lookup(u32 a, u32 b, u32 c, u32 table);

// Tensor cores. A fragment is one lane's registers of a matrix; B is held transposed, n by k.
typedef struct {
  int format, rows, columns, is_accumulator;
  union {
    u32 words[8];
    u64 pairs[4];
  };
} Fragment;
void ptx_multiply(Fragment d_a_b_c[4], int finish, u32 site);
void ptx_move_fragment(Fragment*, int use, u64 address, u32 stride, int transposed, u32 site);
void ptx_load_matrices(u32 words[4], int count, int transposed, u64 row, u32 site);
u32 ptx_transpose_matrix(u32 word, u32 site);

#ifdef __cplusplus
}
#endif
