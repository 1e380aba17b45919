"""`optest emulate`, on a program with its own main()."""

import os
import subprocess
import sys

import pytest

PROGRAM = r"""#include <stdio.h>
#include <stdlib.h>
#include <step.h>

__constant__ int weights[2];
__device__ int total;
struct Span { int count; int* items; };

__global__ void weigh(Span span) {
  const int t = threadIdx.x;
  if (t < span.count) atomicAdd(&total, span.items[t] * weights[t % 2]);
  if (t == 0) printf("kernel\n");
}

struct Node { Node* next; int value; };
__device__ Node* first;
__global__ void close_ring(Node* head) { first = head, head->next->next = head; }
__global__ void walk(Node* head, int past) {
  for (Node* at = first->next; at != head; at = at->next) total += at[past].value;
}

// One pointer is stored by the host, and two by a kernel.
int ring(char fault) {
  Node *head, *tail, own = {nullptr, 5};
  cudaMalloc(&head, sizeof own), cudaMalloc(&tail, sizeof own);
  cudaMemcpy(tail, &own, sizeof own, cudaMemcpyHostToDevice);
  cudaMemcpy(head, &tail, sizeof tail, cudaMemcpyHostToDevice);
  close_ring<<<1, 1>>>(head);
  walk<<<1, 1>>>(head, fault == 'p');
  int* counted;
  cudaGetSymbolAddress((void**)&counted, total);
  weigh<<<1, 1>>>(Span{1, counted});
  if (fault == 'f') cudaFree(tail);
  cudaMemcpy(&own, tail, sizeof own, cudaMemcpyDeviceToHost);
  cudaMemcpyFromSymbol(&own.value, total, sizeof total);
  return own.next == head ? own.value : 0;
}

int main(int, char** arguments) {
  int one = 1;
  if (*arguments[1] == 'r') return cudaMemcpyToSymbol(weights, &one, 4), ring(*arguments[2]);
  const int count = atoi(arguments[1]), bytes = atoi(arguments[2]);
  int items[8] = {1, 2, 3, 4}, given[2] = {STEP, SCALE}, sum;
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  printf("sm_%d%d %s\n", device.major, device.minor, cudaGetErrorName(cudaSetDevice(1)));
  Span span = {count};
  cudaStream_t stream;
  cudaEvent_t start, end;
  cudaStreamCreate(&stream), cudaEventCreate(&start), cudaEventCreate(&end);
  cudaMalloc(&span.items, 16);
  cudaMemcpyAsync(span.items, items, bytes, cudaMemcpyHostToDevice, stream);
  cudaMemcpyToSymbol(weights, given, sizeof given);
  cudaEventRecord(start, stream);
  try { weigh<<<1, 32, 0, stream>>>(span); } catch (...) {}
  cudaEventRecord(end, stream);
  float elapsed;
  cudaEventElapsedTime(&elapsed, start, end);
  cudaMemcpyFromSymbol(&sum, total, sizeof sum);
  cudaFree(span.items);
  printf("%d %d\n", sum, elapsed > 0);
  return 7;
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my program")
    (folder / "headers").mkdir()
    (folder / "headers" / "step.h").write_text("#define STEP 10")
    (folder / "weigh.cu").write_text(PROGRAM)
    return folder


def emulate(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "optest", "emulate", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )


def weigh(folder, *arguments):
    return emulate(folder, "weigh.cu", "-I", "headers", "-DSCALE=100", "--", *arguments)


def test_a_program_gives_its_output_and_its_status(folder):
    done = weigh(folder, "4", "16")
    assert (done.stdout, done.stderr) == ("sm_80 cudaErrorInvalidDevice\nkernel\n640 1\n", "")
    assert done.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ("5", "16"),
            [
                "weigh: out-of-bounds 4-byte read at byte 16 of args[0] (16 bytes)",
                "at weigh.cu:11: if (",
            ],
        ),
        (("4", "20"), ["cudaMemcpy: 20 bytes from byte 0 overrun a buffer of 16"]),
        (("ring", "past"), ["walk: out-of-bounds 4-byte read at byte 24 of the buffer that a"]),
        (("ring", "freed"), ["cudaMemcpy: 0x", "outside every buffer on the device"]),
    ],
)
def test_a_finding_ends_the_program(folder, arguments, words):
    done = weigh(folder, *arguments)
    assert done.returncode == 1
    assert all(part in done.stderr for part in words), done.stderr
    assert done.stdout.startswith("sm_80") or "ring" in arguments


def test_pointers_may_be_stored_in_device_memory(folder):
    done = weigh(folder, "ring", "whole")
    assert (done.returncode, done.stderr) == (10, "")


@pytest.mark.parametrize(("words", "message"), [((), "name a source"), (("no.cu",), "no.cu")])
def test_misuse(folder, words, message):
    done = emulate(folder, *words)
    assert done.returncode == 2
    assert message in done.stderr
