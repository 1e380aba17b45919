// Stands in for <torch/extension.h>, which takes minutes to compile. A Tensor holds torch's own
// Python tensor, and every operation on it is handed back to torch.
//
// This file has what torch writes by hand. Its thousands of operators are declared by
// declarations.py, and only those that the source names. The bodies are in torch.cpp, which is
// compiled once, since nvcc reads a header three times.
#pragma once

#include "optest_binding.h"
#include "optest_macros.h"

// torch's header brings these with it, and sources rely on that.
#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstring>
#include <iostream>
#include <limits>
#include <memory>
#include <numeric>

namespace at {
class Tensor;
}

namespace optest {

OPTEST_CONVERTED(at::Tensor);

struct Argument {
  const char* name;
  Object value;
};

// Calls one overload of an operator, named as in "sum.dim_IntList".
Object aten(const char* overload, std::initializer_list<Argument>);

}  // namespace optest

namespace at {

using namespace c10;
using TensorList = ArrayRef<Tensor>;
using ITensorListRef = TensorList;

namespace Reduction {
enum Reduction { None, Mean, Sum };
}

template <class T>
struct DefaultPtrTraits {};
template <class T>
struct RestrictPtrTraits {};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
struct GenericPackedTensorAccessor {
  T* start;
  Index sizes[N], strides[N];

  C10_HOST_DEVICE T* data() const { return start; }
  C10_HOST_DEVICE Index size(Index axis) const { return sizes[axis]; }
  C10_HOST_DEVICE Index stride(Index axis) const { return strides[axis]; }
  C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
    if constexpr (N == 1) {
      return start[i * strides[0]];
    } else {
      GenericPackedTensorAccessor<T, N - 1, Traits, Index> part = {start + i * strides[0]};
      for (size_t axis = 1; axis < N; ++axis)
        part.sizes[axis - 1] = sizes[axis], part.strides[axis - 1] = strides[axis];
      return part;
    }
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(optest::Object object) : object_(object) {}
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) & = default;
  // Assigning to a temporary, as in `y[i] = x[j]`, writes the elements that it views.
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(const Scalar& value) &&;
  const optest::Object& object() const { return object_; }

  bool defined() const { return !object_.is_none(); }
  int64_t dim() const;
  int64_t ndimension() const { return dim(); }
  int64_t numel() const;
  int64_t size(int64_t axis) const;
  int64_t stride(int64_t axis) const;
  int64_t storage_offset() const;
  int64_t element_size() const;
  size_t itemsize() const { return element_size(); }
  size_t nbytes() const { return numel() * element_size(); }
  IntArrayRef sizes() const;
  IntArrayRef strides() const;
  bool is_same(const Tensor& other) const { return object_.get() == other.object_.get(); }
  bool is_floating_point() const;
  bool is_contiguous(MemoryFormat = MemoryFormat::Contiguous) const;
  bool is_cuda() const;
  bool is_cpu() const { return !is_cuda(); }
  bool requires_grad() const;
  Device device() const { return is_cuda() ? Device(kCUDA, 0) : kCPU; }
  int get_device() const { return device().index(); }
  Layout layout() const { return kStrided; }
  ScalarType scalar_type() const;
  TypeMeta dtype() const { return {scalar_type()}; }
  TensorOptions options() const;

  Tensor contiguous(MemoryFormat = MemoryFormat::Contiguous) const;
  Tensor cpu() const;
  Tensor cuda() const;
  Tensor toType(ScalarType) const;
  // Without these, an axis would be taken for the flag `unbiased`.
  Tensor var(int axis) const;
  Tensor std(int axis) const;
  Tensor operator[](int64_t index) const;
  Tensor operator-() const;
  template <class T>
  T item() const {
    return Scalar(optest::aten("item", {{"self", object_}})).to<T>();
  }

  struct Type : Device {  // what the deprecated type() gives
    ScalarType dtype;
    ScalarType scalarType() const { return dtype; }
    operator ScalarType() const { return dtype; }
  };
  Type type() const { return {device(), scalar_type()}; }

  void* data_ptr() const;
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(data_of(CppTypeToScalarType<std::remove_const_t<T>>::value));
  }
  template <class T>
  T* data() const {
    return data_ptr<T>();
  }
  template <class T>
  T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<T>();
  }

  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
            class Index = int64_t>
  GenericPackedTensorAccessor<T, N, Traits, Index> accessor() const {
    TORCH_CHECK(dim() == N, "an accessor for ", N, " dimensions, but the tensor has ", dim());
    GenericPackedTensorAccessor<T, N, Traits, Index> made = {data_ptr<T>()};
    for (size_t axis = 0; axis < N; ++axis)
      made.sizes[axis] = size(axis), made.strides[axis] = stride(axis);
    return made;
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor32() const {
    return accessor<T, N, Traits, int32_t>();
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor64() const {
    return accessor<T, N, Traits, int64_t>();
  }

#include <optest_declared_methods.h>

 private:
  void* data_of(ScalarType wanted) const;

  optest::Object object_;
};

#define OPTEST_BINARY(op)                           \
  Tensor operator op(const Tensor&, const Tensor&); \
  Tensor operator op(const Tensor&, const Scalar&); \
  Tensor operator op(const Scalar&, const Tensor&);
#define OPTEST_ARITHMETIC(op, name)               \
  OPTEST_BINARY(op)                               \
  Tensor operator op## = (Tensor, const Tensor&); \
  Tensor operator op## = (Tensor, const Scalar&);
#define OPTEST_COMPARISON(op, name) OPTEST_BINARY(op)
// With the name of each in Python's `operator` module.
#define OPTEST_EACH_ARITHMETIC(X) X(+, "add") X(-, "sub") X(*, "mul") X(/, "truediv")
#define OPTEST_EACH_COMPARISON(X) \
  X(<, "lt") X(<=, "le") X(>, "gt") X(>=, "ge") X(==, "eq") X(!=, "ne")
OPTEST_EACH_ARITHMETIC(OPTEST_ARITHMETIC)
OPTEST_EACH_COMPARISON(OPTEST_COMPARISON)

inline Tensor var(const Tensor& x, int axis) { return x.var(axis); }
inline Tensor std(const Tensor& x, int axis) { return x.std(axis); }
std::tuple<Tensor, Tensor> var_mean(const Tensor&, int axis);
std::tuple<Tensor, Tensor> std_mean(const Tensor&, int axis);
inline int64_t numel(const Tensor& x) { return x.numel(); }
inline Device device_of(const Tensor& x) { return x.device(); }
int64_t maybe_wrap_dim(int64_t axis, int64_t rank);

#include <optest_declared_functions.h>

// There is one device, so a guard has nothing to switch.
struct DeviceGuard {
  template <class... T>
  DeviceGuard(const T&...) {}
};
using OptionalDeviceGuard = DeviceGuard;

}  // namespace at

namespace torch {

using namespace at;
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kU8 = kByte, kI8 = kChar,
                kI16 = kShort, kI32 = kInt, kI64 = kLong, kF16 = kHalf, kF32 = kFloat,
                kF64 = kDouble;

template <class Values>
Tensor tensor(const Values& values, TensorOptions options = {}) {
  using optest::to_python;
  return Tensor(
      optest::aten("tensor", {{"data", to_python(values)}, {"options", to_python(options)}}));
}
template <class T>
Tensor tensor(std::initializer_list<T> values, TensorOptions options = {}) {
  return tensor(std::vector<T>(values), options);
}

template <class Function>
Function wrap_pybind_function(Function function) {
  return function;
}

}  // namespace torch
