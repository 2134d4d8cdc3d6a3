// Common mistakes in CUDA programs. The first argument picks one.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cassert>
#include <unistd.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>

#define CHECK(call)                                                                     \
    if (cudaError_t status = (call)) {                                                  \
        fprintf(stderr, "GPUassert: %s %s %d\n", cudaGetErrorString(status), __FILE__,  \
                __LINE__);                                                              \
        exit(1);                                                                        \
    }

__global__ void fill(float *cells, long stride) { cells[threadIdx.x * stride] = 1; }
__global__ void verify(float *cells) { assert(cells[threadIdx.x] > 0); }
__global__ void unaligned(char *bytes) { *(double *)(bytes + 1) = 1; }
__device__ __noinline__ int descend(int depth) {
    volatile int frame[64];
    frame[depth % 64] = depth;
    return depth ? descend(depth - 1) + frame[0] : 0;
}
__global__ void recurse(float *cells) { cells[0] = descend(100000); }
// Ends by itself, so that no test can leave the card stuck.
__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

int main(int count, char **words) {
    auto is = [&](const char *name) { return !strcmp(words[1], name); };
    const long FAR = 1L << 28, SECOND = 1500000000L;
    float *cells = nullptr, *host = nullptr, first = 0;

    if (is("ignored-no-card")) {
        cudaMallocHost(&host, 1024);
        host[0] = 1;  // no card
    }
    if (is("second-card")) CHECK(cudaSetDevice(1));
    CHECK(cudaMalloc(&cells, 4096));
    CHECK(cudaMemset(cells, 0, 4096));

    if (is("illegal-address")) fill<<<1, 32>>>(cells, FAR);
    if (is("host-pointer")) fill<<<1, 32>>>((float *)malloc(4096), 1);
    if (is("assertion")) verify<<<1, 32>>>(cells);
    if (is("misaligned")) unaligned<<<1, 1>>>((char *)cells);
    if (is("recursion")) recurse<<<1, 1>>>(cells);
    if (is("too-many-threads")) fill<<<1, 2048>>>(cells, 0);
    if (is("too-much-memory")) CHECK(cudaMalloc(&cells, 1L << 40));
    if (is("thrust-memory")) thrust::device_vector<float> huge(1L << 38);
    if (is("thrust-address")) thrust::reduce(thrust::device, cells, cells + FAR * 32);
    if (is("device-pointer")) printf("%f\n", cells[3]);  // read by the CPU
    if (is("device-memcpy")) memcpy(cells, words[0], strlen(words[0]));  // copied by the CPU
    if (is("ignored-fault")) {
        fill<<<1, 32>>>(cells, FAR);
        cudaMemcpy(&first, cells, sizeof first, cudaMemcpyDeviceToHost);
        printf("The result is %g\n", first);
        return 0;
    }
    if (is("crash-after-fault")) {
        fill<<<1, 32>>>(cells, FAR);
        cudaDeviceSynchronize();
        cudaMallocHost(&host, 1024);
        host[0] = 1;  // after the fault
    }
    if (is("spin")) spin<<<1, 1>>>(atoi(words[2]) * SECOND);
    if (is("launches")) for (int i = 0; i < 400000; i++) fill<<<1, 32>>>(cells, 1);
    if (is("pinned")) {
        size_t size = (size_t)atoi(words[2]) << 20;
        CHECK(cudaMallocHost(&host, size));
        memset(host, 1, size);
        sleep(3);
    }
    if (is("hold")) {
        CHECK(cudaMalloc(&cells, (size_t)atoi(words[2]) << 20));
        spin<<<1, 1>>>(3 * SECOND);
    }
    if (is("healthy")) fill<<<1, 32>>>(cells, 1);

    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());  // waits here
    puts("Done");
}
