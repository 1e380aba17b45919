// torch's small value types: dtypes, devices, options, sizes and scalars. They convert as torch's
// do, so that a call picks the overload that it would there, or is refused as it would be.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <tuple>

#include "optest_python.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define C10_HOST_DEVICE __host__ __device__
#else
#define C10_HOST_DEVICE
#endif

namespace c10 {

using std::make_optional, std::nullopt, std::nullopt_t, std::optional, std::string_view;

struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Part>
std::string str(const Part&... parts) {
  std::ostringstream text;
  (void)(text << ... << parts);
  return text.str();
}

// Arithmetic on two of a kind rounds to that kind; with a float it gives a float.
#ifdef __CUDACC__
template <class Native>
struct Narrow {
  Native native;
  Narrow() = default;
  C10_HOST_DEVICE Narrow(float value) : native(value) {}
  C10_HOST_DEVICE Narrow(Native value) : native(value) {}
  C10_HOST_DEVICE operator Native() const { return native; }
  C10_HOST_DEVICE operator float() const { return as_float(native); }
  C10_HOST_DEVICE Narrow operator-() const { return -float(*this); }

 private:
  C10_HOST_DEVICE static float as_float(__half value) { return __half2float(value); }
  C10_HOST_DEVICE static float as_float(__nv_bfloat16 value) { return __bfloat162float(value); }
};
template <>
C10_HOST_DEVICE inline Narrow<__half>::Narrow(float x) : native(__float2half(x)) {}
template <>
C10_HOST_DEVICE inline Narrow<__nv_bfloat16>::Narrow(float x) : native(__float2bfloat16(x)) {}

#define OPTEST_OPERATOR(op)                                         \
  template <class N>                                                \
  C10_HOST_DEVICE Narrow<N> operator op(Narrow<N> a, Narrow<N> b) { \
    return float(a) op float(b);                                    \
  }                                                                 \
  template <class N, class T>                                       \
  C10_HOST_DEVICE Narrow<N>& operator op## = (Narrow<N> & a, T b) { \
    return a = a op Narrow<N>(b);                                   \
  }
OPTEST_OPERATOR(+)
OPTEST_OPERATOR(-)
OPTEST_OPERATOR(*)
OPTEST_OPERATOR(/)
#undef OPTEST_OPERATOR

using Half = Narrow<__half>;
using BFloat16 = Narrow<__nv_bfloat16>;
#else
struct Half {
  uint16_t x;
};
struct BFloat16 {
  uint16_t x;
};
#endif

// The C++ type, its name in torch's C++, and its name in torch's Python.
#define OPTEST_EACH_DTYPE(X) \
  X(uint8_t, Byte, uint8)    \
  X(int8_t, Char, int8)      \
  X(int16_t, Short, int16)   \
  X(int32_t, Int, int32)     \
  X(int64_t, Long, int64)    \
  X(Half, Half, float16)     \
  X(float, Float, float32)   \
  X(double, Double, float64) \
  X(bool, Bool, bool)        \
  X(BFloat16, BFloat16, bfloat16)

#define OPTEST_ENUMERATOR(type, name, python) name,
enum class ScalarType { OPTEST_EACH_DTYPE(OPTEST_ENUMERATOR) Undefined };

template <class T>
struct CppTypeToScalarType;
template <ScalarType>
struct ScalarTypeToCppType;
#define OPTEST_DTYPE(cpp, name, python)                                             \
  constexpr ScalarType k##name = ScalarType::name;                                  \
  template <>                                                                       \
  struct CppTypeToScalarType<cpp> : std::integral_constant<ScalarType, k##name> {}; \
  template <>                                                                       \
  struct ScalarTypeToCppType<k##name> {                                             \
    using type = cpp;                                                               \
  };
OPTEST_EACH_DTYPE(OPTEST_DTYPE)

const char* toString(ScalarType);
std::ostream& operator<<(std::ostream&, ScalarType);

// What `dtype()` gives. It compares with a ScalarType, but does not convert to one.
struct TypeMeta {
  ScalarType type;
  ScalarType toScalarType() const { return type; }
  friend bool operator==(TypeMeta a, TypeMeta b) { return a.type == b.type; }
  friend bool operator==(TypeMeta a, ScalarType b) { return a.type == b; }
  friend bool operator==(ScalarType a, TypeMeta b) { return a == b.type; }
  friend bool operator!=(TypeMeta a, TypeMeta b) { return a.type != b.type; }
  friend bool operator!=(TypeMeta a, ScalarType b) { return a.type != b; }
  friend bool operator!=(ScalarType a, TypeMeta b) { return a != b.type; }
  friend std::ostream& operator<<(std::ostream& out, TypeMeta x) { return out << x.type; }
};

enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
enum class Layout { Strided };
enum class DeviceType { CPU, CUDA };
constexpr Layout kStrided = Layout::Strided;
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
using DeviceIndex = int8_t;

class Device {
 public:
  Device(DeviceType type, int index = -1) : type_(type), index_(index) {}
  Device(const std::string& name);
  DeviceType type() const { return type_; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  int index() const { return index_; }
  std::string str() const;
  bool operator==(Device other) const { return type_ == other.type_ && index_ == other.index_; }
  bool operator!=(Device other) const { return !(*this == other); }

 private:
  DeviceType type_;
  int index_;
};
std::ostream& operator<<(std::ostream&, Device);

struct TensorOptions {
  ScalarType given_dtype = ScalarType::Undefined;
  optional<Device> given_device;
  bool needs_grad = false;

  TensorOptions() = default;
  TensorOptions(ScalarType dtype) : given_dtype(dtype) {}
  TensorOptions(TypeMeta dtype) : given_dtype(dtype.type) {}
  TensorOptions(Device device);
  TensorOptions(DeviceType type);

  TypeMeta dtype() const;
  Device device() const;
  TensorOptions dtype(ScalarType) const;
  TensorOptions dtype(TypeMeta x) const { return dtype(x.type); }
  TensorOptions device(Device) const;
  TensorOptions device(DeviceType type, int index) const { return device(Device(type, index)); }
  TensorOptions requires_grad(bool) const;
  TensorOptions layout(Layout) const { return *this; }
};
inline TensorOptions dtype(ScalarType x) { return x; }
inline TensorOptions dtype(TypeMeta x) { return x; }
inline TensorOptions device(Device x) { return x; }

template <class T>
class ArrayRef {
 public:
  ArrayRef() = default;
  ArrayRef(const T* first, size_t count) : first_(first), count_(count) {}
  ArrayRef(const T* first, const T* last) : ArrayRef(first, size_t(last - first)) {}
  ArrayRef(const T& item) : ArrayRef(&item, 1) {}
  ArrayRef(const std::initializer_list<T>& items) : ArrayRef(items.begin(), items.size()) {}
  template <class Allocator>
  ArrayRef(const std::vector<T, Allocator>& items) : ArrayRef(items.data(), items.size()) {}
  template <size_t N>
  ArrayRef(const std::array<T, N>& items) : ArrayRef(items.data(), N) {}
  template <size_t N>
  ArrayRef(const T (&items)[N]) : ArrayRef(items, N) {}

  std::vector<T> vec() const { return {begin(), end()}; }
  size_t size() const { return count_; }
  bool empty() const { return !count_; }
  const T* data() const { return first_; }
  const T* begin() const { return first_; }
  const T* end() const { return first_ + count_; }
  const T& operator[](size_t i) const { return at(i); }
  const T& at(size_t i) const {
    if (i >= count_) throw Error("an index is past the end of an ArrayRef");
    return first_[i];
  }
  const T& front() const { return at(0); }
  const T& back() const { return at(count_ - 1); }
  ArrayRef slice(size_t first) const { return slice(first, count_ - first); }
  ArrayRef slice(size_t first, size_t count) const { return ArrayRef(first_ + first, count); }
  bool equals(ArrayRef other) const { return vec() == other.vec(); }

 private:
  const T* first_ = nullptr;
  size_t count_ = 0;
};
using IntArrayRef = ArrayRef<int64_t>;
bool operator==(IntArrayRef, IntArrayRef);
bool operator!=(IntArrayRef, IntArrayRef);
std::ostream& operator<<(std::ostream&, IntArrayRef);

struct OptionalIntArrayRef {
  bool given = false;
  IntArrayRef items;

  OptionalIntArrayRef() = default;
  OptionalIntArrayRef(nullopt_t) {}
  OptionalIntArrayRef(IntArrayRef items) : given(true), items(items) {}
  OptionalIntArrayRef(const int64_t& item) : given(true), items(item) {}
  OptionalIntArrayRef(const std::initializer_list<int64_t>& items) : given(true), items(items) {}
  OptionalIntArrayRef(const std::vector<int64_t>& items) : given(true), items(items) {}
};

struct Scalar {
  optest::Object number;
  explicit Scalar(optest::Object object) : number(object) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T value) : number(optest::to_python(value)) {}

  template <class T>
  T to() const {
    return PyFloat_Check(number.get()) ? T(toDouble()) : T(toLong());
  }
  float toFloat() const { return toDouble(); }
  double toDouble() const;
  int toInt() const { return toLong(); }
  int64_t toLong() const;
  bool toBool() const { return toDouble(); }
};

// Only so that signatures can name it: no value of it can be made.
class Generator {
  Generator();
};

}  // namespace c10

namespace optest {

#define OPTEST_CONVERTED(Type)       \
  template <>                        \
  struct Convert<Type> {             \
    static Object to(const Type&);   \
    static Type from(const Object&); \
  }
#define OPTEST_SENT(Type)          \
  template <>                      \
  struct Convert<Type> {           \
    static Object to(const Type&); \
  }
OPTEST_CONVERTED(c10::ScalarType);
OPTEST_CONVERTED(c10::Scalar);
OPTEST_CONVERTED(c10::IntArrayRef);
OPTEST_SENT(c10::OptionalIntArrayRef);
OPTEST_SENT(c10::MemoryFormat);
OPTEST_SENT(c10::Layout);
OPTEST_SENT(c10::Device);
OPTEST_SENT(c10::TensorOptions);
OPTEST_SENT(c10::Generator);
OPTEST_SENT(std::string_view);

template <class T>
struct Convert<c10::ArrayRef<T>> {
  static Object to(const c10::ArrayRef<T>& items) { return to_python(items.vec()); }
};

template <class T>
struct Convert<std::optional<T>> {
  static Object to(const std::optional<T>& value) { return value ? to_python(*value) : Object(); }
  static std::optional<T> from(const Object& object) {
    return object.is_none() ? std::nullopt : std::optional<T>(from_python<T>(object));
  }
};

template <>
struct Convert<std::nullopt_t> {
  static Object to(std::nullopt_t) { return {}; }
};

template <class... T>
struct Convert<std::tuple<T...>> {
  static Object to(const std::tuple<T...>& values) { return std::apply(tuple_of<T...>, values); }
  static std::tuple<T...> from(const Object& object) {
    [[maybe_unused]] Py_ssize_t next = 0;  // braces evaluate from left to right
    return std::tuple<T...>{from_python<T>(Object(PySequence_GetItem(object.get(), next++)))...};
  }
};

}  // namespace optest
