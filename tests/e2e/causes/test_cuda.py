"""A real CUDA program, with every card hidden from it."""

from support.machine import build, line_of

SOURCE = """
#include <cstdio>
int main() {
    float *cells = NULL;
    puts(cudaGetErrorString(cudaMallocHost(&cells, 1024)));
    fflush(stdout);
    cells[0] = 1; // here
}
"""


def test_ignoring_a_failed_call_is_a_null_dereference_for_want_of_a_gpu(why, tmp_path):
    program = build(tmp_path, "stencil.cu", SOURCE, compiler="nvcc")
    told = why("env", "CUDA_VISIBLE_DEVICES=", program)
    assert told["cause"] == "null-dereference"
    assert told["place"] == f"stencil.cu:{line_of(SOURCE, '// here')}"
    assert [other["cause"] for other in told["also"]] == ["gpu-unavailable"]
