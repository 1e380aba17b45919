// Stands in for CUDA's runtime library. Device memory is the host's, and everything happens at
// once, so streams and events have nothing to wait for. runtime.py keeps the state and launches.
#include <cuda_runtime_api.h>
#include <optest_python.h>
#include <string.h>

#include <chrono>

namespace {

template <class... T>
long long ask(const char* function, const T&... values) {
  const optest::Locked locked;
  const auto answer = optest::call("optest.emulator.host.runtime", "dispatch", function, values...);
  return answer.is_none() ? 0 : optest::from_python<long long>(answer);
}

template <class T, class Value>
cudaError_t give(T* result, Value value) {
  if (result) *result = T(value);
  return cudaSuccess;
}

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
};
thread_local std::vector<Configuration> configurations;  // a launch's arguments may launch too
thread_local cudaError_t last_error;

cudaError_t allocate(void** pointer, size_t size) {
  give(pointer, ask("allocate", size));
  return *pointer || !size ? cudaSuccess : last_error = cudaErrorMemoryAllocation;
}

cudaError_t release(void* pointer) {
  if (pointer && Py_IsInitialized()) ask("release", size_t(pointer));
  return cudaSuccess;
}

char* symbol_at(const void* symbol, size_t offset) {
  return reinterpret_cast<char*>(ask("variable", size_t(symbol))) + offset;
}

using Instant = std::chrono::steady_clock::time_point;

// The limits of an A100, as fields of cudaDeviceProp and as attributes.
// clang-format off
#define EACH_LIMIT(X) \
  X(major, ComputeCapabilityMajor, 8) \
  X(minor, ComputeCapabilityMinor, 0) \
  X(multiProcessorCount, MultiProcessorCount, OPTEST_MULTIPROCESSORS) \
  X(warpSize, WarpSize, 32) \
  X(maxThreadsPerBlock, MaxThreadsPerBlock, 1024) \
  X(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, 2048) \
  X(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor, 32) \
  X(maxThreadsDim[0], MaxBlockDimX, 1024) \
  X(maxThreadsDim[1], MaxBlockDimY, 1024) \
  X(maxThreadsDim[2], MaxBlockDimZ, 64) \
  X(maxGridSize[0], MaxGridDimX, 2147483647) \
  X(maxGridSize[1], MaxGridDimY, 65535) \
  X(maxGridSize[2], MaxGridDimZ, 65535) \
  X(sharedMemPerBlock, MaxSharedMemoryPerBlock, 48 << 10) \
  X(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin, 163 << 10) \
  X(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, 164 << 10) \
  X(totalConstMem, TotalConstantMemory, 64 << 10) \
  X(l2CacheSize, L2CacheSize, 40 << 20) \
  X(regsPerBlock, MaxRegistersPerBlock, 65536) \
  X(regsPerMultiprocessor, MaxRegistersPerMultiprocessor, 65536) \
  X(memoryBusWidth, GlobalMemoryBusWidth, 5120) \
  X(managedMemory, ManagedMemory, 1) \
  X(canMapHostMemory, CanMapHostMemory, 1) \
  X(unifiedAddressing, UnifiedAddressing, 1)
// clang-format on

constexpr int KILOHERTZ = 1'410'000;  // programs divide by the clock rate

}  // namespace

// These succeed and do nothing, whatever their parameters.
// clang-format off
#define EACH_IDLE_FUNCTION(X) \
  X(cudaDeviceSynchronize) \
  X(cudaDeviceReset) \
  X(cudaSetDeviceFlags) \
  X(cudaDeviceSetLimit) \
  X(cudaDeviceSetCacheConfig) \
  X(cudaFuncSetCacheConfig) \
  X(cudaStreamSynchronize) \
  X(cudaStreamDestroy) \
  X(cudaStreamQuery) \
  X(cudaStreamWaitEvent) \
  X(cudaStreamAttachMemAsync) \
  X(cudaEventSynchronize) \
  X(cudaEventQuery) \
  X(cudaMemPrefetchAsync) \
  X(cudaMemAdvise) \
  X(cudaProfilerStart) \
  X(cudaProfilerStop) \
  X(__cudaRegisterFatBinaryEnd) \
  X(__cudaUnregisterFatBinary)
// clang-format on
#define IDLE(name)                          \
  cudaError_t idle_##name() __asm__(#name); \
  cudaError_t idle_##name() { return cudaSuccess; }
EACH_IDLE_FUNCTION(IDLE)

extern "C" {

// What nvcc's generated code calls.

void* __cudaRegisterFatBinary(void* wrapper) { return (void*)ask("add_module", size_t(wrapper)); }
void __cudaRegisterFunction(void* module, const char* stub, char*, const char* symbol) {
  ask("add_symbol", size_t(stub), size_t(module), symbol);
}
void __cudaRegisterVar(void* module, char* shadow, char*, const char* symbol) {
  ask("add_symbol", size_t(shadow), size_t(module), symbol);
}
char __cudaInitModule(void*) { return 1; }
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes) {
  return configurations.push_back({grid, block, shared_bytes}), 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  return *grid = last.grid, *block = last.block, give(shared_bytes, last.shared_bytes);
}

// Launches.

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  fflush(stdout);  // what the host printed comes before what the kernel prints
  ask("launch", size_t(stub), std::vector{grid.x, grid.y, grid.z},
      std::vector{block.x, block.y, block.z}, shared_bytes, size_t(arguments));
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t)
    __attribute__((alias("cudaLaunchKernel")));
cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t)
    __attribute__((alias("cudaLaunchKernel")));
// Launches run in order, so attributes that let them overlap change nothing. CUB launches this way.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize)
    ask("allow_shared", size_t(stub), value);
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024, attributes->ptxVersion = attributes->binaryVersion = 80;
  return cudaSuccess;
}
// Blocks run one at a time.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return give(blocks, 1);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return give(blocks, 1);
}

// Memory.

cudaError_t cudaMalloc(void** p, size_t size) { return allocate(p, size); }
cudaError_t cudaMallocAsync(void** p, size_t size, cudaStream_t) { return allocate(p, size); }
cudaError_t cudaMallocManaged(void** p, size_t size, unsigned) { return allocate(p, size); }
cudaError_t cudaMallocHost(void** p, size_t size) { return allocate(p, size); }
cudaError_t cudaHostAlloc(void** p, size_t size, unsigned) { return allocate(p, size); }
cudaError_t cudaMallocPitch(void** p, size_t* pitch, size_t width, size_t height) {
  constexpr size_t ROW_ALIGNMENT = 512;
  *pitch = (width + ROW_ALIGNMENT - 1) / ROW_ALIGNMENT * ROW_ALIGNMENT;
  return allocate(p, *pitch * height);
}
cudaError_t cudaFree(void* p) { return release(p); }
cudaError_t cudaFreeAsync(void* p, cudaStream_t) { return release(p); }
cudaError_t cudaFreeHost(void* p) { return release(p); }
cudaError_t cudaHostRegister(void* p, size_t size, unsigned) {
  return ask("adopt", size_t(p), size), cudaSuccess;
}
cudaError_t cudaHostUnregister(void* p) { return release(p); }
cudaError_t cudaHostGetDevicePointer(void** device, void* p, unsigned) { return give(device, p); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return give(free, OPTEST_MEMORY_BYTES), give(total, OPTEST_MEMORY_BYTES);
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind kind) {
  const bool both = kind == cudaMemcpyDeviceToDevice;
  ask("require_inside", "cudaMemcpy", size, size_t(target), both || kind == cudaMemcpyHostToDevice);
  ask("require_inside", "cudaMemcpy", size, size_t(source), both || kind == cudaMemcpyDeviceToHost);
  return memmove(target, source, size), cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(target, source, size, kind);
}
cudaError_t cudaMemcpy2D(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  for (size_t row = 0; row < height; ++row)
    cudaMemcpy((char*)target + row * target_pitch, (char*)source + row * source_pitch, width, kind);
  return cudaSuccess;
}
cudaError_t cudaMemset(void* target, int byte, size_t size) {
  ask("require_inside", "cudaMemset", size, size_t(target), true);
  return memset(target, byte, size), cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* target, int byte, size_t size, cudaStream_t) {
  return cudaMemset(target, byte, size);
}
cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return give(address, symbol_at(symbol, 0));
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* source, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  return cudaMemcpy(symbol_at(symbol, offset), source, size, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* source, size_t size,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, source, size, offset, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* target, const void* symbol, size_t size, size_t offset,
                                 cudaMemcpyKind kind) {
  return cudaMemcpy(target, symbol_at(symbol, offset), size, kind);
}

// Streams and events. An event holds the time at which it was recorded.

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return give(stream, cudaStreamPerThread); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* s, unsigned) { return cudaStreamCreate(s); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* s, unsigned, int) {
  return cudaStreamCreate(s);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  return function(data), cudaSuccess;
}
cudaError_t cudaStreamAddCallback(cudaStream_t s, cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  return callback(s, cudaSuccess, data), cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, new Instant); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* e, unsigned) { return cudaEventCreate(e); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete (Instant*)event, cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return give((Instant*)event, Instant::clock::now());
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const std::chrono::duration<float, std::milli> elapsed = *(Instant*)end - *(Instant*)start;
  return give(milliseconds, elapsed.count());
}

// Errors. Misuse is raised in Python instead, where no missing check can overlook it.

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaSuccess                 ? "cudaSuccess"
         : error == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation"
         : error == cudaErrorInvalidDevice    ? "cudaErrorInvalidDevice"
                                              : "cudaErrorUnknown";
}
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : cudaGetErrorName(error);
}

// The device.

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) {
  return device ? last_error = cudaErrorInvalidDevice : cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {OPTEST_DEVICE_NAME};
  properties->totalGlobalMem = OPTEST_MEMORY_BYTES;
#define FIELD(field, attribute, value) properties->field = value;
  EACH_LIMIT(FIELD)
  return cudaSetDevice(device);
}

// An attribute that is not listed is 0, which for most means that a feature is absent.
cudaError_t cudaDeviceGetAttribute(int* result, cudaDeviceAttr wanted, int device) {
  *result = wanted == cudaDevAttrClockRate || wanted == cudaDevAttrMemoryClockRate ? KILOHERTZ : 0;
#define ATTRIBUTE(field, attribute, value) \
  if (wanted == cudaDevAttr##attribute) *result = value;
  EACH_LIMIT(ATTRIBUTE)
  return cudaSetDevice(device);
}

}  // extern "C"
