/* Doubles a vector on a GPU. Like much CUDA code it checks no result, so where it gets no card it
 * crashes, and `jobwise why` says both where and why.
 *
 *   nvcc -g scale.cu -o scale && jobwise run --gpus 1 -- ./scale
 */
#include <cstdio>

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

int main() {
    const int size = 256;
    float *values = nullptr;
    cudaMallocHost(&values, size * sizeof *values);
    for (int i = 0; i < size; i++) values[i] = i;
    twice<<<1, size>>>(values);
    cudaDeviceSynchronize();
    std::printf("The last value is %g.\n", values[size - 1]);
}
