// The bodies of what include/optest_torch.h declares. Most hand their work to operators.py.

#include <optest_torch.h>

#include <set>

namespace {

using optest::Object;

template <class Result = Object, class... T>
Result ask(const char* function, const T&... values) {
  return optest::from_python<Result>(
      optest::call("optest.emulator.host.operators", function, values...));
}

// A method or a property of the Python tensor.
template <class Result, class... T>
Result member(const at::Tensor& tensor, const char* name, const T&... values) {
  TORCH_CHECK(tensor.defined(), name, "() was called on an undefined tensor");
  return ask<Result>("member", tensor, name, values...);
}

template <class... T>
at::Tensor operate(const char* name, const T&... operands) {
  return at::Tensor(optest::call("operator", name, operands...));
}

constexpr const char* DTYPES[] = {
#define OPTEST_NAME(type, name, python) #python,
    OPTEST_EACH_DTYPE(OPTEST_NAME) "another dtype"};

}  // namespace

namespace c10 {

const char* toString(ScalarType dtype) { return DTYPES[int(dtype)]; }
std::ostream& operator<<(std::ostream& out, ScalarType x) { return out << toString(x); }

Device::Device(const std::string& name)
    : type_(name.rfind("cuda", 0) ? kCPU : kCUDA), index_(name.find(':') == name.npos ? -1 : 0) {}
std::string Device::str() const { return is_cpu() ? "cpu" : index_ < 0 ? "cuda" : "cuda:0"; }
std::ostream& operator<<(std::ostream& out, Device x) { return out << x.str(); }

TensorOptions::TensorOptions(Device device) : given_device(device) {}
TensorOptions::TensorOptions(DeviceType type) : given_device(type) {}
TypeMeta TensorOptions::dtype() const {
  return {given_dtype == ScalarType::Undefined ? kFloat : given_dtype};
}
Device TensorOptions::device() const { return given_device.value_or(kCPU); }
TensorOptions TensorOptions::dtype(ScalarType x) const {
  TensorOptions changed = *this;
  return changed.given_dtype = x, changed;
}
TensorOptions TensorOptions::device(Device x) const {
  TensorOptions changed = *this;
  return changed.given_device = x, changed;
}
TensorOptions TensorOptions::requires_grad(bool x) const {
  TensorOptions changed = *this;
  return changed.needs_grad = x, changed;
}

bool operator==(IntArrayRef a, IntArrayRef b) { return a.equals(b); }
bool operator!=(IntArrayRef a, IntArrayRef b) { return !a.equals(b); }
std::ostream& operator<<(std::ostream& out, IntArrayRef items) {
  out << "[";
  for (size_t i = 0; i < items.size(); ++i) out << (i ? ", " : "") << items[i];
  return out << "]";
}

double Scalar::toDouble() const { return optest::from_python<double>(number); }
int64_t Scalar::toLong() const {
  return optest::from_python<int64_t>(Object(PyNumber_Long(number.get())));
}

}  // namespace c10

namespace optest {

using namespace c10;

Object Convert<ScalarType>::to(const ScalarType& x) { return ask("named", toString(x)); }
ScalarType Convert<ScalarType>::from(const Object& object) {
  const auto name = from_python<std::string>(Object(PyObject_Str(object.get())));
  int code = 0;
  while (ScalarType(code) != ScalarType::Undefined && name != str("torch.", DTYPES[code])) ++code;
  return ScalarType(code);
}

Object Convert<Scalar>::to(const Scalar& x) { return x.number; }
Scalar Convert<Scalar>::from(const Object& object) { return Scalar(object); }

Object Convert<IntArrayRef>::to(const IntArrayRef& x) { return to_python(x.vec()); }
// An IntArrayRef owns nothing, and may be used for as long as its tensor lives. So each distinct
// list is kept for good.
IntArrayRef Convert<IntArrayRef>::from(const Object& object) {
  static std::set<std::vector<int64_t>> kept;
  return *kept.insert(from_python<std::vector<int64_t>>(object)).first;
}

Object Convert<OptionalIntArrayRef>::to(const OptionalIntArrayRef& x) {
  return x.given ? to_python(x.items) : Object();
}
Object Convert<MemoryFormat>::to(const MemoryFormat& x) {
  constexpr const char* NAMES[] = {"contiguous_format", "preserve_format", "channels_last",
                                   "channels_last_3d"};
  return ask("named", NAMES[int(x)]);
}
Object Convert<Layout>::to(const Layout&) { return ask("named", "strided"); }
Object Convert<Device>::to(const Device& x) { return to_python(x.str()); }
Object Convert<TensorOptions>::to(const TensorOptions& x) {
  const Object dtype = x.given_dtype == ScalarType::Undefined ? Object() : to_python(x.given_dtype);
  return tuple_of(dtype, x.given_device, x.needs_grad);
}
Object Convert<Generator>::to(const Generator&) { return {}; }
Object Convert<std::string_view>::to(const std::string_view& x) {
  return to_python(std::string(x));
}

Object Convert<at::Tensor>::to(const at::Tensor& x) { return x.object(); }
at::Tensor Convert<at::Tensor>::from(const Object& x) {
  return at::Tensor(call("optest.emulator.host.extensions", "as_tensor", x));
}

Object aten(const char* overload, std::initializer_list<Argument> arguments) {
  const Object named(PyDict_New());
  for (const Argument& each : arguments)
    PyDict_SetItemString(named.get(), each.name, each.value.get());
  return ask("aten", overload, named);
}

}  // namespace optest

namespace at {

Tensor& Tensor::operator=(const Tensor& source) && {
  return member<Tensor>(*this, "copy_", source), *this;
}
Tensor& Tensor::operator=(const Scalar& value) && {
  return member<Tensor>(*this, "fill_", value), *this;
}

// An undefined tensor, which stands for an absent bias, answers these as an empty one does.
int64_t Tensor::dim() const { return defined() ? member<int64_t>(*this, "dim") : 1; }
int64_t Tensor::numel() const { return defined() ? member<int64_t>(*this, "numel") : 0; }
bool Tensor::is_cuda() const { return defined() && member<bool>(*this, "is_cuda"); }
int64_t Tensor::size(int64_t axis) const {
  return defined() ? member<int64_t>(*this, "size", axis) : sizes()[maybe_wrap_dim(axis, 1)];
}
IntArrayRef Tensor::sizes() const {
  static constexpr int64_t EMPTY = 0;
  return defined() ? member<IntArrayRef>(*this, "size") : IntArrayRef(EMPTY);
}

int64_t Tensor::stride(int64_t axis) const { return member<int64_t>(*this, "stride", axis); }
int64_t Tensor::storage_offset() const { return member<int64_t>(*this, "storage_offset"); }
int64_t Tensor::element_size() const { return member<int64_t>(*this, "element_size"); }
IntArrayRef Tensor::strides() const { return member<IntArrayRef>(*this, "stride"); }
bool Tensor::is_floating_point() const { return member<bool>(*this, "is_floating_point"); }
bool Tensor::requires_grad() const { return member<bool>(*this, "requires_grad"); }
ScalarType Tensor::scalar_type() const { return member<ScalarType>(*this, "dtype"); }
TensorOptions Tensor::options() const { return TensorOptions(dtype()).device(device()); }
bool Tensor::is_contiguous(MemoryFormat format) const {
  return !defined() || member<bool>(*this, "is_contiguous", format);
}
Tensor Tensor::contiguous(MemoryFormat format) const {
  return defined() ? member<Tensor>(*this, "contiguous", format) : *this;
}
Tensor Tensor::cpu() const { return member<Tensor>(*this, "cpu"); }
Tensor Tensor::cuda() const { return member<Tensor>(*this, "cuda"); }
Tensor Tensor::toType(ScalarType dtype) const { return member<Tensor>(*this, "to", dtype); }
Tensor Tensor::var(int axis) const { return member<Tensor>(*this, "var", axis); }
Tensor Tensor::std(int axis) const { return member<Tensor>(*this, "std", axis); }
Tensor Tensor::operator[](int64_t index) const { return member<Tensor>(*this, "select", 0, index); }
Tensor Tensor::operator-() const { return member<Tensor>(*this, "neg"); }

void* Tensor::data_ptr() const { return reinterpret_cast<void*>(ask<size_t>("address", *this)); }
void* Tensor::data_of(ScalarType wanted) const {
  TORCH_CHECK(scalar_type() == wanted, "expected scalar type ", wanted, " but found ", dtype());
  return data_ptr();
}

#define OPTEST_DEFINE_BINARY(op, name)                                                 \
  Tensor operator op(const Tensor& a, const Tensor& b) { return operate(name, a, b); } \
  Tensor operator op(const Tensor& a, const Scalar& b) { return operate(name, a, b); } \
  Tensor operator op(const Scalar& a, const Tensor& b) { return operate(name, a, b); }
#define OPTEST_DEFINE_ARITHMETIC(op, name)                                               \
  OPTEST_DEFINE_BINARY(op, name)                                                         \
  Tensor operator op## = (Tensor a, const Tensor& b) { return operate("i" name, a, b); } \
  Tensor operator op## = (Tensor a, const Scalar& b) { return operate("i" name, a, b); }
OPTEST_EACH_ARITHMETIC(OPTEST_DEFINE_ARITHMETIC)
OPTEST_EACH_COMPARISON(OPTEST_DEFINE_BINARY)

std::tuple<Tensor, Tensor> var_mean(const Tensor& x, int axis) {
  return {x.var(axis), member<Tensor>(x, "mean", axis)};
}
std::tuple<Tensor, Tensor> std_mean(const Tensor& x, int axis) {
  return {x.std(axis), member<Tensor>(x, "mean", axis)};
}

int64_t maybe_wrap_dim(int64_t axis, int64_t rank) {
  TORCH_CHECK(-rank <= axis && axis < rank, "dimension ", axis, " is out of range");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace at

namespace pybind11 {

Object module_::described(const arg& x) {
  return x.preset ? optest::tuple_of(x.name, *x.preset) : optest::tuple_of(x.name);
}

module_& module_::define(const char* name, const Object& callable, size_t parameters,
                         std::initializer_list<Object> extras) {
  optest::call("optest.emulator.host.extensions", "define", module_object_, name, callable,
               parameters, std::vector<Object>(extras));
  return *this;
}

}  // namespace pybind11
