// Stands in for <torch/extension.h>, which takes minutes to compile. A Tensor holds torch's own
// Python tensor, and every operation on it is handed back to torch.
#pragma once

#include "optest_binding.h"

// torch's header brings these with it, and sources rely on that.
#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#define AT_ERROR(...) throw c10::Error(c10::str(__VA_ARGS__))
#define TORCH_CHECK(condition, ...)                                                           \
  if (!(condition)) {                                                                         \
    const std::string optest_message = c10::str(__VA_ARGS__);                                 \
    AT_ERROR(optest_message.empty() ? "Expected " #condition " to be true" : optest_message); \
  }
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))

// Operations that give a tensor. Each is a function and a method; torch says if it lacks one.
#define OPTEST_EACH_OPERATION(X)                                                                   \
  X(empty)                                                                                         \
  X(empty_like)                                                                                    \
  X(empty_strided)                                                                                 \
  X(zeros) X(zeros_like) X(ones) X(ones_like) X(full) X(full_like) X(arange) X(linspace) X(eye) X( \
      rand) X(rand_like) X(randn) X(randn_like) X(tensor) X(new_empty) X(new_zeros) X(new_ones)    \
      X(new_full) X(clone) X(contiguous) X(detach) X(to) X(cpu) X(type_as) X(view) X(view_as) X(   \
          reshape) X(reshape_as) X(flatten) X(squeeze) X(unsqueeze) X(permute) X(transpose) X(t)   \
          X(expand) X(expand_as) X(repeat) X(repeat_interleave) X(slice) X(select) X(narrow) X(    \
              as_strided) X(cat) X(stack) X(flip) X(roll) X(pad) X(constant_pad_nd) X(tril)        \
              X(triu) X(diag) X(gather) X(index_select) X(masked_fill) X(where) X(copy_) X(fill_)  \
                  X(zero_) X(resize_) X(add_) X(sub_) X(mul_) X(div_) X(                           \
                      clamp_) X(masked_fill_) X(add) X(sub) X(mul) X(div) X(neg) X(abs)            \
                      X(pow) X(square) X(sqrt) X(rsqrt) X(reciprocal) X(exp) X(log) X(log1p) X(    \
                          sin) X(cos) X(tanh) X(erf) X(floor) X(ceil) X(clamp)                     \
                          X(clamp_min) X(clamp_max) X(maximum) X(                                  \
                              minimum) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(sum) X(mean) X(prod)  \
                              X(var) X(norm) X(amax) X(amin) X(argmax) X(argmin) X(all) X(any) X(  \
                                  logsumexp) X(cumsum) X(cumprod) X(matmul)                        \
                                  X(mm) X(bmm) X(mv) X(dot) X(addmm) X(baddbmm) X(einsum) X(       \
                                      linear) X(sigmoid) X(relu) X(gelu) X(silu) X(mish) X(elu)    \
                                      X(leaky_relu) X(softplus) X(hardtanh) X(hardswish)           \
                                          X(softmax) X(log_softmax) X(dropout) X(conv1d) X(conv2d) \
                                              X(conv3d) X(convolution) X(conv_transpose1d) X(      \
                                                  conv_transpose2d) X(conv_transpose3d)            \
                                                  X(max_pool1d) X(max_pool2d) X(max_pool3d)        \
                                                      X(avg_pool1d) X(avg_pool2d) X(avg_pool3d)    \
                                                          X(adaptive_avg_pool2d)                   \
                                                              X(adaptive_avg_pool3d) X(batch_norm) \
                                                                  X(layer_norm) X(group_norm)      \
                                                                      X(instance_norm)

#define OPTEST_PARAMETERS(preset)                                                             \
  optest::Any a preset, optest::Any b preset, optest::Any c preset, optest::Any d preset,     \
      optest::Any e preset, optest::Any f preset, optest::Any g preset, optest::Any h preset, \
      optest::Any i preset
#define OPTEST_ARGUMENTS {a, b, c, d, e, f, g, h, i}

namespace optest {

struct Omitted {};

// An argument of any operation, as the Python value that torch takes in its place.
struct Any {
  std::optional<Object> value;

  Any() : value(Object::borrowed(Py_Ellipsis)) {}  // `{}`: an absent tensor, or no sizes
  Any(Omitted) {}
  template <class T>
  Any(const T& given) : value(to_python(given)) {}
  Any(std::initializer_list<Any> items) : value(list_of(items)) {}

  static Object list_of(std::initializer_list<Any> items) {
    std::vector<Object> given;
    for (const Any& item : items)
      if (item.value) given.push_back(*item.value);
    return to_python(given);
  }
};

inline Object apply(const char* name, const Object& self, std::initializer_list<Any> arguments) {
  return torch_call("apply", name, self, Any::list_of(arguments));
}

}  // namespace optest

namespace at {

using namespace c10;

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
  Tensor& operator=(const Tensor& source) && { return copy_(source), *this; }
  Tensor& operator=(const Scalar& value) && { return fill_(value), *this; }
  const optest::Object& object() const { return object_; }

  bool defined() const { return !object_.is_none(); }
  int64_t dim() const { return ask<int64_t>("dim"); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return ask<int64_t>("numel"); }
  int64_t size(int64_t axis) const { return ask<int64_t>("size", {axis}); }
  int64_t stride(int64_t axis) const { return ask<int64_t>("stride", {axis}); }
  int64_t element_size() const { return ask<int64_t>("element_size"); }
  size_t nbytes() const { return numel() * element_size(); }
  IntArrayRef sizes() const { return kept(sizes_, "size"); }
  IntArrayRef strides() const { return kept(strides_, "stride"); }
  bool is_same(const Tensor& other) const { return object_.get() == other.object_.get(); }
  bool is_same_size(const Tensor& other) const { return sizes() == other.sizes(); }
  bool is_floating_point() const { return ask<bool>("is_floating_point"); }
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    return ask<bool>("is_contiguous", {format});
  }
  bool is_cuda() const { return ask<bool>("is_cuda"); }
  bool is_cpu() const { return !is_cuda(); }
  bool requires_grad() const { return ask<bool>("requires_grad"); }
  Device device() const { return is_cuda() ? kCUDA : kCPU; }
  int get_device() const { return device().index(); }
  Layout layout() const { return kStrided; }
  ScalarType scalar_type() const { return ask<ScalarType>("dtype"); }
  ScalarType dtype() const { return scalar_type(); }
  TensorOptions options() const { return TensorOptions(dtype()).device(device()); }
  Scalar item() const { return ask<Scalar>("item"); }
  template <class T>
  T item() const {
    return item().to<T>();
  }

  struct Type : Device {  // what the deprecated type() gives
    ScalarType dtype;
    ScalarType scalarType() const { return dtype; }
    operator ScalarType() const { return dtype; }
  };
  Type type() const { return {device(), dtype()}; }

  void* data_ptr() const {
    return reinterpret_cast<void*>(
        optest::from_python<size_t>(optest::torch_call("address", object_)));
  }
  template <class T>
  T* data_ptr() const {
    const ScalarType wanted = CppTypeToScalarType<std::remove_const_t<T>>::value;
    TORCH_CHECK(dtype() == wanted, "expected scalar type ", wanted, " but found ", dtype());
    return static_cast<T*>(data_ptr());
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

#define OPTEST_METHOD(name)                                        \
  Tensor name(OPTEST_PARAMETERS(= optest::Omitted{})) const {      \
    return Tensor(optest::apply(#name, self(), OPTEST_ARGUMENTS)); \
  }
  OPTEST_EACH_OPERATION(OPTEST_METHOD)
  OPTEST_METHOD(cuda)
  Tensor max() const { return amax(); }
  Tensor min() const { return amin(); }
  Tensor max(const Tensor& other) const { return maximum(other); }
  Tensor min(const Tensor& other) const { return minimum(other); }
  std::tuple<Tensor, Tensor> max(int64_t axis, bool keep = false) const;
  std::tuple<Tensor, Tensor> min(int64_t axis, bool keep = false) const;
  std::vector<Tensor> chunk(int64_t count, int64_t axis = 0) const;
  std::vector<Tensor> split(optest::Any sizes, int64_t axis = 0) const;
  Tensor operator[](int64_t index) const { return select(0, index); }
  Tensor operator-() const { return neg(); }

 private:
  const optest::Object& self() const {
    TORCH_CHECK(defined(), "a method was called on an undefined tensor");
    return object_;
  }
  template <class T>
  T ask(const char* name, std::initializer_list<optest::Any> given = {}) const {
    return optest::from_python<T>(optest::apply(name, self(), given));
  }
  IntArrayRef kept(std::optional<IntArrayRef>& last, const char* name) const {
    if (const auto now = ask<IntArrayRef>(name); !last || *last != now) last = now;
    return *last;
  }

  optest::Object object_;
  mutable std::optional<IntArrayRef> sizes_, strides_;
};
using TensorList = ArrayRef<Tensor>;

}  // namespace at

template <>
struct optest::Convert<at::Tensor> {
  static Object to(const at::Tensor& tensor) { return tensor.object(); }
  static at::Tensor from(const Object& x) { return at::Tensor(torch_call("as_tensor", x)); }
};

namespace at {

inline std::tuple<Tensor, Tensor> Tensor::max(int64_t axis, bool keep) const {
  return ask<std::tuple<Tensor, Tensor>>("max", {axis, keep});
}
inline std::tuple<Tensor, Tensor> Tensor::min(int64_t axis, bool keep) const {
  return ask<std::tuple<Tensor, Tensor>>("min", {axis, keep});
}
inline std::vector<Tensor> Tensor::chunk(int64_t count, int64_t axis) const {
  return ask<std::vector<Tensor>>("chunk", {count, axis});
}
inline std::vector<Tensor> Tensor::split(optest::Any sizes, int64_t axis) const {
  return ask<std::vector<Tensor>>("split", {sizes, axis});
}

#define OPTEST_FUNCTION(name)                                  \
  inline Tensor name(OPTEST_PARAMETERS(= optest::Omitted{})) { \
    return Tensor(optest::apply(#name, {}, OPTEST_ARGUMENTS)); \
  }
OPTEST_EACH_OPERATION(OPTEST_FUNCTION)
template <class... T>
auto max(const Tensor& x, const T&... rest) {
  return x.max(rest...);
}
template <class... T>
auto min(const Tensor& x, const T&... rest) {
  return x.min(rest...);
}
template <class... T>
auto chunk(const Tensor& x, const T&... rest) {
  return x.chunk(rest...);
}
template <class... T>
auto split(const Tensor& x, const T&... rest) {
  return x.split(rest...);
}

#define OPTEST_OPERATOR(op, name)                                                        \
  inline Tensor operator op(const Tensor& a, const Tensor& b) { return a.name(b); }      \
  inline Tensor operator op(const Tensor& a, const Scalar& b) { return a.name(b); }      \
  inline Tensor operator op(const Scalar& a, const Tensor& b) { return at::name(a, b); } \
  template <class T>                                                                     \
  Tensor operator op## = (Tensor a, const T& b) {                                        \
    return a.name##_(b), a;                                                              \
  }
OPTEST_OPERATOR(+, add)
OPTEST_OPERATOR(-, sub)
OPTEST_OPERATOR(*, mul)
OPTEST_OPERATOR(/, div)
#undef OPTEST_OPERATOR

    inline Device device_of(const Tensor& tensor) {
  return tensor.device();
}

inline int64_t maybe_wrap_dim(int64_t axis, int64_t rank) {
  TORCH_CHECK(-rank <= axis && axis < rank, "dimension ", axis, " is out of range");
  return axis < 0 ? axis + rank : axis;
}

// There is one device, so a guard has nothing to switch.
struct DeviceGuard {
  template <class... T>
  DeviceGuard(const T&...) {}
};
using OptionalDeviceGuard = DeviceGuard;

}  // namespace at

namespace torch {
using namespace at;
template <class Function>
Function wrap_pybind_function(Function function) {
  return function;
}
}  // namespace torch

#define AT_DISPATCH_CASE(dtype, ...)                                         \
  case dtype: {                                                              \
    using scalar_t [[maybe_unused]] = typename optest::CppType<dtype>::type; \
    return __VA_ARGS__();                                                    \
  }
#define AT_DISPATCH_SWITCH(dtype, name, ...)                                \
  [&] {                                                                     \
    switch (const at::ScalarType optest_dtype = dtype) {                    \
      __VA_ARGS__                                                           \
      default:                                                              \
        AT_ERROR('"', name, "\" not implemented for '", optest_dtype, "'"); \
    }                                                                       \
  }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
  AT_DISPATCH_CASE(at::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
  AT_DISPATCH_CASE(at::kByte, __VA_ARGS__)   \
  AT_DISPATCH_CASE(at::kChar, __VA_ARGS__)   \
  AT_DISPATCH_CASE(at::kShort, __VA_ARGS__)  \
  AT_DISPATCH_CASE(at::kInt, __VA_ARGS__) AT_DISPATCH_CASE(at::kLong, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(dtype, name, ...) \
  AT_DISPATCH_SWITCH(dtype, name, AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(more, dtype, name, ...)    \
  AT_DISPATCH_SWITCH(dtype, name,                                 \
                     AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) \
                         AT_DISPATCH_CASE(more, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(more, yet_more, dtype, name, ...)           \
  AT_DISPATCH_SWITCH(dtype, name,                                                   \
                     AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE( \
                         more, __VA_ARGS__) AT_DISPATCH_CASE(yet_more, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) \
  AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(dtype, name, ...) \
  AT_DISPATCH_SWITCH(dtype, name, AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__))
#define AT_DISPATCH_ALL_TYPES(dtype, name, ...)                   \
  AT_DISPATCH_SWITCH(dtype, name,                                 \
                     AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) \
                         AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__))

namespace optest {
template <c10::ScalarType>
struct CppType;
#define OPTEST_CPP_TYPE(cpp, name, python) \
  template <>                              \
  struct CppType<c10::k##name> {           \
    using type = cpp;                      \
  };
OPTEST_EACH_DTYPE(OPTEST_CPP_TYPE)
}  // namespace optest
