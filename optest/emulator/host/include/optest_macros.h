// torch's macros for errors, and for choosing a C++ type by a tensor's dtype.
#pragma once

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

#define AT_DISPATCH_CASE(dtype, ...)                                         \
  case dtype: {                                                              \
    using scalar_t [[maybe_unused]] = c10::ScalarTypeToCppType<dtype>::type; \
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
