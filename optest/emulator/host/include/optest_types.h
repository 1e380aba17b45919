// torch's small value types: dtypes, devices, options, sizes and scalars.
#pragma once

#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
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

using std::make_optional, std::nullopt, std::nullopt_t, std::optional;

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
OPTEST_OPERATOR(-) OPTEST_OPERATOR(*) OPTEST_OPERATOR(/)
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
#define OPTEST_EACH_DTYPE(X)                                                                    \
  X(uint8_t, Byte, uint8)                                                                       \
  X(int8_t, Char, int8) X(int16_t, Short, int16) X(int32_t, Int, int32) X(int64_t, Long, int64) \
      X(c10::Half, Half, float16) X(float, Float, float32) X(double, Double, float64)           \
          X(bool, Bool, bool) X(c10::BFloat16, BFloat16, bfloat16)

#define OPTEST_ENUMERATOR(type, name, python) name,
enum class ScalarType { OPTEST_EACH_DTYPE(OPTEST_ENUMERATOR) Undefined };

template <class T>
struct CppTypeToScalarType;
#define OPTEST_DTYPE(type, name, python)           \
  constexpr ScalarType k##name = ScalarType::name; \
  template <>                                      \
  struct CppTypeToScalarType<type> : std::integral_constant<ScalarType, k##name> {};
OPTEST_EACH_DTYPE(OPTEST_DTYPE)
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                     kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kF16 = kHalf,
                     kF32 = kFloat, kF64 = kDouble, kI32 = kInt, kI64 = kLong;
using Dtype = ScalarType;

inline const char* toString(ScalarType dtype) {
#define OPTEST_NAME(type, name, python) #python,
  constexpr const char* NAMES[] = {OPTEST_EACH_DTYPE(OPTEST_NAME) "another dtype"};
  return NAMES[int(dtype)];
}
inline std::ostream& operator<<(std::ostream& out, ScalarType x) { return out << toString(x); }

enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
enum class Layout { Strided };
enum class DeviceType { CPU, CUDA };
constexpr Layout kStrided = Layout::Strided;
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;

class Device {
 public:
  Device(DeviceType type, int = 0) : type_(type) {}
  Device(const std::string& name) : type_(name.rfind("cuda", 0) ? kCPU : kCUDA) {}
  DeviceType type() const { return type_; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  int index() const { return is_cuda() ? 0 : -1; }
  const char* str() const { return is_cuda() ? "cuda:0" : "cpu"; }
  friend bool operator==(Device a, Device b) { return a.type_ == b.type_; }
  friend bool operator!=(Device a, Device b) { return a.type_ != b.type_; }
  friend std::ostream& operator<<(std::ostream& out, Device x) { return out << x.str(); }

 private:
  DeviceType type_;
};

struct TensorOptions {
  optional<ScalarType> given_dtype;
  optional<Device> given_device;
  optional<bool> given_requires_grad;

  TensorOptions() = default;
  TensorOptions(ScalarType dtype) : given_dtype(dtype) {}
  TensorOptions(Device device) : given_device(device) {}
  TensorOptions(DeviceType type) : given_device(type) {}

  ScalarType dtype() const { return given_dtype.value_or(kFloat); }
  Device device() const { return given_device.value_or(kCPU); }
  TensorOptions dtype(ScalarType x) const { return with(&TensorOptions::given_dtype, x); }
  TensorOptions device(Device x, int = 0) const { return with(&TensorOptions::given_device, x); }
  TensorOptions requires_grad(bool x) const { return with(&TensorOptions::given_requires_grad, x); }
  TensorOptions layout(Layout) const { return *this; }

 private:
  template <class T>
  TensorOptions with(optional<T> TensorOptions::* field, T value) const {
    TensorOptions changed = *this;
    return changed.*field = value, changed;
  }
};
inline TensorOptions dtype(ScalarType x) { return x; }
inline TensorOptions device(Device x) { return x; }

// torch's is a view. This one shares its elements, so its iterators last as long as its tensor.
template <class T>
class ArrayRef {
 public:
  ArrayRef(std::vector<T> items = {})
      : items_(std::make_shared<std::vector<T>>(std::move(items))) {}
  ArrayRef(std::initializer_list<T> items) : ArrayRef(std::vector<T>(items)) {}
  ArrayRef(const T& item) : ArrayRef(std::vector<T>{item}) {}
  ArrayRef(const T* first, size_t count) : ArrayRef(std::vector<T>(first, first + count)) {}

  std::vector<T> vec() const { return *items_; }
  size_t size() const { return items_->size(); }
  bool empty() const { return items_->empty(); }
  const T* data() const { return items_->data(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  const T& operator[](size_t i) const { return items_->at(i); }
  const T& at(size_t i) const { return items_->at(i); }
  const T& front() const { return at(0); }
  const T& back() const { return at(size() - 1); }
  ArrayRef slice(size_t first) const { return slice(first, size() - first); }
  ArrayRef slice(size_t first, size_t count) const { return ArrayRef(data() + first, count); }
  bool equals(const ArrayRef& other) const { return *items_ == *other.items_; }
  friend bool operator==(const ArrayRef& a, const ArrayRef& b) { return a.equals(b); }
  friend bool operator!=(const ArrayRef& a, const ArrayRef& b) { return !a.equals(b); }
  friend std::ostream& operator<<(std::ostream& out, const ArrayRef& items) {
    out << "[";
    for (size_t i = 0; i < items.size(); ++i) out << (i ? ", " : "") << items[i];
    return out << "]";
  }

 private:
  std::shared_ptr<std::vector<T>> items_;
};
using IntArrayRef = ArrayRef<int64_t>;

struct Scalar {
  optest::Object number;
  explicit Scalar(optest::Object object) : number(object) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T value) : number(optest::to_python(value)) {}

  template <class T>
  T to() const {
    if (PyFloat_Check(number.get())) return T(optest::from_python<double>(number));
    return T(optest::from_python<int64_t>(number));
  }
  float toFloat() const { return to<float>(); }
  double toDouble() const { return to<double>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  bool toBool() const { return to<bool>(); }
};

}  // namespace c10

namespace optest {

template <class... T>
Object torch_call(const char* function, const T&... values) {
  return call("optest.emulator.host.operators", function, values...);
}

template <>
struct Convert<c10::ScalarType> {
  static Object to(c10::ScalarType dtype) { return torch_call("named", c10::toString(dtype)); }
  static c10::ScalarType from(const Object& object) {
    const std::string name = from_python<std::string>(Object(PyObject_Str(object.get())));
#define OPTEST_MATCH(type, cpp, python) \
  if (name == "torch." #python) return c10::k##cpp;
    OPTEST_EACH_DTYPE(OPTEST_MATCH)
    return c10::ScalarType::Undefined;
  }
};

template <>
struct Convert<c10::MemoryFormat> {
  static Object to(c10::MemoryFormat format) {
    constexpr const char* NAMES[] = {"contiguous_format", "preserve_format", "channels_last",
                                     "channels_last_3d"};
    return torch_call("named", NAMES[int(format)]);
  }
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

template <>
struct Convert<c10::TensorOptions> {
  static Object to(const c10::TensorOptions& x) {
    const Object device = x.given_device ? to_python(x.given_device->str()) : Object();
    return torch_call("options", x.given_dtype, device, x.given_requires_grad);
  }
};
template <>
struct Convert<c10::Device> : Convert<c10::TensorOptions> {};
template <>
struct Convert<c10::DeviceType> : Convert<c10::TensorOptions> {};

template <>
struct Convert<c10::Scalar> {
  static Object to(const c10::Scalar& scalar) { return scalar.number; }
  static c10::Scalar from(const Object& object) { return c10::Scalar(object); }
};

template <class T>
struct Convert<c10::ArrayRef<T>> {
  static Object to(const c10::ArrayRef<T>& items) { return to_python(items.vec()); }
  static c10::ArrayRef<T> from(const Object& x) { return from_python<std::vector<T>>(x); }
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
