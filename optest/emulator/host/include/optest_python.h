// How compiled host code calls Python. Each call goes to a function of the module named.
#pragma once

#include <Python.h>

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace optest {

// Python's exception is already set. This is no std::exception, so that the host code's own
// handlers let a finding through.
struct PythonError {};

// Holds the interpreter's lock, which a program's threads do not have.
struct Locked {
  PyGILState_STATE state = PyGILState_Ensure();
  ~Locked() { PyGILState_Release(state); }
};

class Object {
 public:
  Object() : Object(borrowed(Py_None)) {}
  explicit Object(PyObject* owned) : pointer_(owned) {
    if (!owned) throw PythonError{};
  }
  Object(const Object& other) : pointer_(Py_NewRef(other.pointer_)) {}
  Object& operator=(Object other) { return std::swap(pointer_, other.pointer_), *this; }
  ~Object() {
    if (Py_IsInitialized()) Py_DECREF(pointer_);  // a static one outlives the interpreter
  }

  static Object borrowed(PyObject* pointer) { return Object(Py_XNewRef(pointer)); }
  PyObject* get() const { return pointer_; }
  bool is_none() const { return pointer_ == Py_None; }

 private:
  PyObject* pointer_;
};

// Specialised for each type that crosses: `to` Python, and `from` it.
template <class T, class = void>
struct Convert;

template <class T>
Object to_python(const T& value) {
  return Convert<std::decay_t<const T>>::to(value);
}
template <class T>
T from_python(const Object& object) {
  T value = Convert<T>::from(object);
  if (PyErr_Occurred()) throw PythonError{};
  return value;
}

template <class... T>
Object tuple_of(const T&... values) {
  return Object(PyTuple_Pack(sizeof...(T), to_python(values).get()...));
}

template <class... T>
Object call(const char* module, const char* function, const T&... values) {
  const Object callee(
      PyObject_GetAttrString(Object(PyImport_ImportModule(module)).get(), function));
  return Object(PyObject_CallObject(callee.get(), tuple_of(values...).get()));
}

template <>
struct Convert<Object> {
  static Object to(const Object& object) { return object; }
  static Object from(const Object& object) { return object; }
};

template <>
struct Convert<bool> {
  static Object to(bool value) { return Object(PyBool_FromLong(value)); }
  static bool from(const Object& object) { return PyObject_IsTrue(object.get()) > 0; }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_integral_v<T>>> {
  static Object to(T value) {
    return Object(std::is_signed_v<T> ? PyLong_FromLongLong(value)
                                      : PyLong_FromUnsignedLongLong(value));
  }
  static T from(const Object& object) {
    const long long value = PyLong_AsLongLong(object.get());
    if (!PyErr_Occurred() && (T(value) != value || (value < 0 && std::is_unsigned_v<T>)))
      PyErr_Format(PyExc_TypeError, "%lld does not fit in its C++ type", value);
    return T(value);
  }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static Object to(T value) { return Object(PyFloat_FromDouble(value)); }
  static T from(const Object& object) { return PyFloat_AsDouble(object.get()); }
};

template <>
struct Convert<const char*> {
  static Object to(const char* text) { return Object(PyUnicode_DecodeFSDefault(text)); }
};

template <>
struct Convert<std::string> {
  static Object to(const std::string& text) { return to_python(text.c_str()); }
  static std::string from(const Object& object) {
    const char* text = PyUnicode_AsUTF8(object.get());
    return text ? text : "";
  }
};

template <class T>
struct Convert<std::vector<T>> {
  static Object to(const std::vector<T>& values) {
    const Object list(PyList_New(0));
    for (const T& value : values) PyList_Append(list.get(), to_python(value).get());
    return list;
  }
  static std::vector<T> from(const Object& object) {
    const Object items(PySequence_Tuple(object.get()));
    std::vector<T> values;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items.get()); ++i)
      values.push_back(from_python<T>(Object::borrowed(PyTuple_GetItem(items.get(), i))));
    return values;
  }
};

}  // namespace optest
