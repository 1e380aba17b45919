// Stands in for pybind11, as far as defining a module of functions.
#pragma once

#include "optest_types.h"

namespace pybind11 {

struct arg {
  const char* name;
  std::optional<optest::Object> preset;

  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg& operator=(const T& value) {
    return preset = optest::to_python(value), *this;
  }
};

inline optest::Object none() { return {}; }

class module_ {
 public:
  explicit module_(optest::Object module) : module_object_(module) {}

  std::string& doc() { return doc_; }

  template <class Result, class... Parameter, class... Extra>
  module_& def(const char* name, Result (*function)(Parameter...), const Extra&... extras) {
    static PyMethodDef method = {"function", invoke<Result, Parameter...>, METH_VARARGS};
    const optest::Object callable(
        PyCFunction_New(&method, optest::to_python(size_t(function)).get()));
    return define(name, callable, sizeof...(Parameter), {described(extras)...});
  }

  template <class Lambda, class... Extra>
  module_& def(const char* name, const Lambda& lambda, const Extra&... extras) {
    return def(name, +lambda, extras...);
  }

  // Turns the exceptions of `body` into Python's, as pybind11 does.
  template <class Body>
  static PyObject* guarded(Body body) {
    try {
      return Py_NewRef(body().get());
    } catch (const optest::PythonError&) {
    } catch (const std::invalid_argument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    } catch (...) {
      PyErr_SetString(PyExc_RuntimeError, "an unknown C++ exception");
    }
    return nullptr;
  }

 private:
  module_& define(const char* name, const optest::Object& callable, size_t parameters,
                  std::initializer_list<optest::Object> extras);
  static optest::Object described(const char*) { return {}; }  // a docstring
  static optest::Object described(const arg&);

  template <class Result, class... Parameter>
  static PyObject* invoke(PyObject* address, PyObject* arguments) {
    return guarded([&] {
      const auto function = reinterpret_cast<Result (*)(Parameter...)>(PyLong_AsVoidPtr(address));
      auto values = optest::from_python<std::tuple<std::decay_t<Parameter>...>>(
          optest::Object::borrowed(arguments));
      if constexpr (std::is_void_v<Result>)
        return std::apply(function, values), optest::Object();
      else
        return optest::to_python(std::apply(function, values));
    });
  }

  optest::Object module_object_;
  std::string doc_;
};
using module = module_;

}  // namespace pybind11

namespace py = pybind11;

#define PYBIND11_MODULE(name, variable)                     \
  static void optest_fill(py::module_&);                    \
  extern "C" PyObject* optest_define(PyObject* target) {    \
    return py::module_::guarded([&] {                       \
      py::module_ filled(optest::Object::borrowed(target)); \
      return optest_fill(filled), optest::Object();         \
    });                                                     \
  }                                                         \
  static void optest_fill(py::module_& variable)
