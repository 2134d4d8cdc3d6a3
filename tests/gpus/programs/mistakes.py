"""Common mistakes with GPU frameworks, and healthy runs. The first argument picks one."""

import multiprocessing
import os
import sys


def train(device="cuda", classes=10, steps=200):
    import torch

    model = torch.nn.Sequential(
        torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10)
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        inputs = torch.randn(512, 256, device=device)
        targets = torch.randint(classes, (512,), device=device)
        loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.3f}")


def torch_healthy():
    train(steps=int(os.environ.get("STEPS", 200)))


def torch_falls_back():
    import torch

    train("cuda" if torch.cuda.is_available() else "cpu", steps=20)


def torch_second_card():
    train("cuda:1")


def torch_bad_label():
    train(classes=11)


def torch_memory():
    import torch

    torch.empty(2**38, device="cuda")


def torch_embedding():
    import torch

    table = torch.nn.Embedding(100, 64).cuda()
    print(table(torch.arange(4096, device="cuda")).sum().item())


def torch_two_devices():
    import torch

    torch.nn.Linear(4, 4).cuda()(torch.ones(4))


def torch_fork():
    import torch

    torch.ones(1, device="cuda")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(train)


def nccl_one_card():
    """Every worker takes card 0."""
    import torch

    torch.distributed.init_process_group("nccl")
    torch.distributed.all_reduce(torch.ones(1, device="cuda:0"))
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


def nccl_card_by_rank():
    import torch

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    torch.distributed.all_reduce(torch.ones(1, device="cuda"))
    torch.distributed.destroy_process_group()


def jax_healthy():
    import jax

    print(jax.jit(lambda x: (x @ x).sum())(jax.numpy.ones((512, 512))), jax.devices())


def jax_memory():
    import jax

    jax.numpy.ones(2**38).block_until_ready()


def cupy_healthy():
    import cupy

    print(cupy.linalg.norm(cupy.ones((512, 512))))


def cupy_memory():
    import cupy

    cupy.ones(2**38)


def cupy_address():
    import cupy

    source = 'extern "C" __global__ void fill(float *x) { x[threadIdx.x * (1L << 28)] = 1; }'
    cells = cupy.zeros(32, "float32")
    cupy.RawKernel(source, "fill")((1,), (32,), (cells,))
    print(cells)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
