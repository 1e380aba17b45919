// The process in which kernels run, so that one that crashes or hangs takes nothing else with it.
// It serves launches until a finding ends it or its input closes.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <sys/time.h>

#include <map>
#include <string>

#include "ptx_matrices.h"
#include "ptx_mbarriers.h"

namespace {

constexpr uint64_t SHARED_WINDOW_BYTES = 1 << 30;  // as in ptx/translate.py

volatile sig_atomic_t ticks_in_block = -1;  // -1 between launches

// The innermost frame that belongs to the kernel.
uintptr_t interrupted_site() {
  if (!request.entry) return ptx_site;
  void* frames[32];
  const int count = backtrace(frames, std::size(frames));
  for (int i = 0; i < count; ++i)
    if (uintptr_t(frames[i]) > library_start && uintptr_t(frames[i]) < library_constants_end)
      return uintptr_t(frames[i]) - library_start;
  return 0;
}

void on_tick(int) {
  if (ticks_in_block >= 0 && uint32_t(++ticks_in_block) > request.timeout_ticks)
    report("timeout", interrupted_site());
}

void on_crash(int signal) { report("crash", interrupted_site(), {{"signal", signal}}); }

void watch_for_crashes_and_hangs() {
  static char handler_stack[1 << 18];  // the crash may be an overflow of the thread's own
  const stack_t stack = {handler_stack, 0, sizeof handler_stack};
  sigaltstack(&stack, nullptr);
  void* frame;
  backtrace(&frame, 1);  // loads the unwinder, which a signal handler could not do safely

  struct sigaction action = {};
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_handler = on_crash;
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP})
    sigaction(signal, &action, nullptr);
  action.sa_handler = on_tick;
  sigaction(SIGPROF, &action, nullptr);
  const itimerval timer = {{0, TICK_MICROSECONDS}, {0, TICK_MICROSECONDS}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

struct Library {
  uintptr_t start, constants_end, shared_start, ptx_entry;
};

Library load(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  if (!handle) fprintf(stderr, "%s\n", dlerror()), _exit(1);
  const auto symbol = [&](const char* name) { return uintptr_t(dlsym(handle, name)); };
  link_map* map;
  dlinfo(handle, RTLD_DI_LINKMAP, &map);
  if (const uintptr_t entry = symbol("ptx_entry")) return {0, 0, SHARED_WINDOW, entry};
  symbol("optest_dynamic_shared");  // allocates the thread-local segment
  void* shared;
  dlinfo(handle, RTLD_DI_TLS_DATA, &shared);
  return {map->l_addr, uintptr_t(map->l_ld), uintptr_t(shared), 0};
}

template <class T>
std::vector<T> receive_all(size_t count) {
  std::vector<T> items(count);
  receive(items.data(), count * sizeof(T));
  return items;
}

// Returns the address of the kernel.
uintptr_t receive_library() {
  static std::map<std::string, Library> loaded;
  std::string path(request.path_bytes, '\0');
  receive(path.data(), path.size());
  if (!loaded.count(path)) loaded[path] = load(path);
  const Library& library = loaded[path];
  library_start = library.start, library_constants_end = library.constants_end;

  memory.variables.clear();
  int id = request.buffer_count;
  for (const auto [offset, size, storage] : receive_all<Variable>(request.variable_count))
    memory.variables.push_back(
        {offset + (storage == Storage::GLOBAL ? library.start : library.shared_start),
         storage == Storage::DYNAMIC_SHARED ? request.dynamic_shared_bytes : size, id++, storage,
         true});
  std::sort(memory.variables.begin(), memory.variables.end(),
            [](const Region& a, const Region& b) { return a.start < b.start; });
  return request.entry ? library.start + request.entry : library.ptx_entry;
}

void map_at(uintptr_t address, uint64_t bytes) {
  void* start = reinterpret_cast<void*>(address);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  if (mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != start)
    give_up("cannot map the kernel's memory");
}

// Small mappings are kept from launch to launch, since fresh pages cost more than a tiny kernel.
void map_slot(size_t slot, const Buffer& buffer) {
  constexpr uint64_t KEPT_BYTES = 1 << 22;
  static std::map<size_t, uint64_t> mapped;
  const uintptr_t start = buffer.address & -KEPT_BYTES;
  const uint64_t bytes =
      ((buffer.address % KEPT_BYTES + buffer.size) / KEPT_BYTES + 1) * KEPT_BYTES;
  if (mapped[slot] == bytes) return;
  if (mapped[slot]) munmap(reinterpret_cast<void*>(start), mapped[slot]);
  map_at(start, bytes);
  mapped[slot] = bytes;
}

void receive_arguments() {
  memory.buffers.clear(), memory.aliases.clear();
  for (const Buffer& buffer : receive_all<Buffer>(request.buffer_count)) {
    const int slot = memory.buffers.size();
    map_slot(slot, buffer);
    memory.buffers.push_back(
        {buffer.address, buffer.size, slot, Storage::GLOBAL, buffer.writable != 0});
    if (buffer.alias) memory.aliases[buffer.alias] = slot;
  }
  receive(optest_parameters, request.parameter_bytes);
  for (const Region& buffer : memory.buffers)
    receive(reinterpret_cast<void*>(buffer.start), buffer.size);
}

void run_grid(uintptr_t kernel) {
  gridDim = request.grid, blockDim = request.block;
  ordering.start_launch();
  memory.start_launch();
  scheduler.start_launch(reinterpret_cast<void (*)()>(kernel));
  current_block = 0;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x, ++current_block) {
        ticks_in_block = 0;
        ordering.start_block();
        if (!request.entry) memory.poison_shared(), mbarriers.clear();
        scheduler.run_block();
        memory.end_block();
      }
  ticks_in_block = -1;
}

}  // namespace

int main() {
  reply_descriptor = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  stdout = fmemopen(printed, sizeof printed, "w");
  setvbuf(stdout, nullptr, _IONBF, 0);
  watch_for_crashes_and_hangs();
  map_at(SHARED_WINDOW, SHARED_WINDOW_BYTES);
  map_at(LOCAL_WINDOW, (MAX_THREADS + 1) * LocalMemory::BYTES);
  for (;;) {
    receive(&request, sizeof request);
    const uintptr_t kernel = receive_library();
    receive_arguments();
    run_grid(kernel);
    send_reply(nullptr, 0);
    for (const Region& buffer : memory.buffers)
      if (buffer.writable) send(reinterpret_cast<void*>(buffer.start), buffer.size);
  }
}
