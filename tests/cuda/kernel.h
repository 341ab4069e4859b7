// With this header, a generated kernel compiles for the host.
#define __global__
#define __device__
#define __noinline__
#define __launch_bounds__(threads)
#define __builtin_assume(fact)
#define __ldca(address) *(address)
#define nan __builtin_nan

#define OVERLOAD(name)                                                \
  static inline auto name(float a) { return __builtin_##name##f(a); } \
  static inline auto name(double a) { return __builtin_##name(a); }
OVERLOAD(sqrt) OVERLOAD(floor) OVERLOAD(ilogb)
static inline float ldexp(float a, int e) { return __builtin_ldexpf(a, e); }
static inline double ldexp(double a, int e) { return __builtin_ldexp(a, e); }

static struct { unsigned x; } blockIdx, threadIdx;
extern "C" void kernel(const long long*);
extern "C" void run_thread(const long long* words, unsigned block, unsigned thread) {
  blockIdx.x = block, threadIdx.x = thread;
  kernel(words);
}
