/* Which copy of the kernels this processor can run. Only the answer of the portable copy is asked for. */

int widest_lanes(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 4;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 16 : 8;
#else
    return 4;
#endif
}
