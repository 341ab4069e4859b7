// A stand-in for the CUDA driver, which runs each launch on the host in a shuffled thread order.
// A "module" is the path of a kernel that was compiled with kernel.h.
#include <dlfcn.h>
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

enum { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500, CAPTURING = 900 };
typedef void (*Thread)(void* words, unsigned block, unsigned thread);
struct Launch { Thread run; unsigned blocks, threads; void* words; };
typedef std::vector<Launch> Graph;

extern "C" { long graph_launches, kernel_launches, copied_bytes; int devices; }
static std::mt19937 order;
static Graph* capture;
static thread_local void* context;
extern "C" void reseed(unsigned seed) { order.seed(seed); }

static int ready() { return !context ? INVALID_CONTEXT : capture ? CAPTURING : SUCCESS; }

static int launch_graph(Graph* graph, void*) {
  graph_launches++;
  for (const Launch& launch : *graph) {
    kernel_launches++;
    std::vector<unsigned> threads(launch.blocks * launch.threads);
    std::iota(threads.begin(), threads.end(), 0);
    std::shuffle(threads.begin(), threads.end(), order);
    for (unsigned n : threads) launch.run(launch.words, n / launch.threads, n % launch.threads);
  }
  return ready();
}

static int launch_kernel(Thread run, unsigned x, unsigned y, unsigned z, unsigned threads,
                         unsigned ty, unsigned tz, unsigned, void*, void*** arguments, void*) {
  if (!capture || !x || y * z * ty * tz != 1) return INVALID_VALUE;
  capture->push_back({run, x, threads, *arguments[0]});
  return SUCCESS;
}

extern "C" { long capability = 90, version = 13000; }

static int attribute(int* value, int which, int) {
  const std::map<int, int> h100 = {{75, capability / 10}, {76, capability % 10}, {36, 2619000}, {37, 5120}};
  *value = h100.at(which);
  return SUCCESS;
}

#define FUNCTION(name, ...) {name, (void*)+[] __VA_ARGS__}
static const std::map<std::string, void*> functions = {
    FUNCTION("cuInit", (unsigned) { return 0; }),
    FUNCTION("cuDriverGetVersion", (int* found) { *found = version; return 0; }),
    FUNCTION("cuDeviceGetCount", (int* count) { *count = devices; return 0; }),
    FUNCTION("cuDeviceGet", (int* device, int ordinal) { *device = 0; return ordinal; }),
    FUNCTION("cuDeviceTotalMem", (size_t* bytes, int) { *bytes = 80000000000; return 0; }),
    FUNCTION("cuPointerGetAttribute", (int* value, int, void* p) { *value = 0; return int(!p); }),
    FUNCTION("cuDevicePrimaryCtxRetain", (void** made, int) { *made = &order; return 0; }),
    FUNCTION("cuCtxSetCurrent", (void* chosen) { context = chosen; return 0; }),
    FUNCTION("cuCtxSynchronize", () { return ready(); }),
    FUNCTION("cuStreamCreate", (void** made, unsigned) { *made = &capture; return ready(); }),
    FUNCTION("cuModuleLoadData", (void** made, char* path) {
      return (*made = dlopen(path, RTLD_NOW)) ? ready() : INVALID_VALUE; }),
    FUNCTION("cuModuleGetFunction", (void** found, void* module, char* name) {
      *found = dlsym(module, "run_thread");
      return dlsym(module, name) ? ready() : NOT_FOUND; }),
    FUNCTION("cuMemcpy", (void* to, void* from, size_t n) {
      copied_bytes += n; memcpy(to, from, n); return ready(); }),
    FUNCTION("cuMemsetD8", (void* to, unsigned char v, size_t n) { memset(to, v, n); return ready(); }),
    FUNCTION("cuStreamBeginCapture", (void*, int) { int s = ready(); capture = new Graph; return s; }),
    FUNCTION("cuStreamEndCapture", (void*, Graph** made) { *made = capture; capture = 0; return 0; }),
    FUNCTION("cuGraphInstantiateWithFlags", (Graph** made, Graph* graph, long) {
      *made = new Graph(*graph); return ready(); }),
    FUNCTION("cuGraphDestroy", (Graph* graph) { delete graph; return 0; }),
    FUNCTION("cuGraphExecDestroy", (Graph* graph) { delete graph; return 0; }),
    {"cuGraphLaunch", (void*)launch_graph},
    {"cuLaunchKernel", (void*)launch_kernel},
    {"cuDeviceGetAttribute", (void*)attribute},
};

extern "C" int cuGetProcAddress_v2(const char* name, void** found, int, long, int*) {
  *found = functions.count(name) ? functions.at(name) : nullptr;
  return *found ? SUCCESS : NOT_FOUND;
}
