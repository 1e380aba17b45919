"""Every shipped kernel instance compiles for real GPUs, with no warning and all in registers."""

import dataclasses
import re

import pytest

from optest_kernels.backends.cuda import launch
from optest_kernels.core import nvrtc, registry
from optest_kernels.core.cuda_program import CompileError, Program

if reason := nvrtc.missing():
    pytest.skip(reason, allow_module_level=True)

for op in registry.ops():
    registry.variants(op)  # imports its kernel modules, which declare their sources


def complaints(program, architecture):
    """Warnings, and each function that spills registers or keeps an array in local memory."""
    verbose = dataclasses.replace(program, options=("--ptxas-options=-v",))
    log = nvrtc.compile_program(verbose, architecture).log
    usage = re.findall(r"Function properties for (\S+)\n.*?(\d+ bytes stack frame.*)", log)
    assert len(usage) >= len(program.kernels), log
    warnings = [line for line in log.splitlines() if "warning" in line.lower()]
    return warnings + [f"{name}: {text}" for name, text in usage if re.search(r"\b[1-9]", text)]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", launch.sources(), ids=lambda source: source.path.stem)
def test_no_warning_and_no_spill(source, architecture):
    assert complaints(source.program(source.instances), architecture) == []


SPILLS = """__global__ void __launch_bounds__(1024, 2) k(volatile double* x) {
  double held[40];
  _Pragma("unroll") for (int i = 0; i < 40; ++i) held[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 40; ++i) x[i] = held[39 - i];
}"""


@pytest.mark.parametrize(
    ("code", "pattern"),
    [("__global__ void k() { int unused; }", "warning.*unused"), (SPILLS, r"[1-9]\d* bytes spill")],
    ids=["warning", "spill"],
)
def test_the_check_can_fail(code, pattern):
    assert re.search(pattern, "\n".join(complaints(Program(code, "k.cu", ("k",)), "sm_80")))


def test_subnormals_are_not_flushed():
    program = Program("__global__ void k(float* x) { x[0] *= x[1]; }", "k.cu", ("k",))
    assert "mul.f32" in nvrtc.compile_program(program, "sm_90").ptx
    flushing = dataclasses.replace(program, options=("-ftz=true",))
    assert "mul.ftz.f32" in nvrtc.compile_program(flushing, "sm_90").ptx


def test_symbols_and_signatures():
    code = """#include <cuda_bf16.h>
    struct Pair { char a; double b; };
    struct Opaque;
    enum Mode { A };
    extern "C" __global__ void plain() {}
    template <class T> __global__ void k(const T* __restrict__, volatile __half*, Opaque*, Pair,
                                         size_t, bool, Mode) {}"""
    name = "k<__nv_bfloat16>"
    compiled = nvrtc.compile_program(Program(code, "k.cu", ("plain", name)), "sm_80")
    assert compiled.symbols["plain"] == "plain"
    assert compiled.symbols[name].encode() in compiled.cubin.read_bytes()
    assert [str(signature) for signature in compiled.signatures.values()] == [
        "plain()",
        f"{name}(const __nv_bfloat16*, __half*, void*, a struct of 16 bytes,"
        " unsigned long long, bool, int)",
    ]


@pytest.mark.parametrize(
    ("macros", "options"),
    [
        ("#define K 64\n#define HALF 0.5f\n#define Code(x) x[0]\n#define long int\n", ()),
        ("", ("-DK=64", "--define-macro=HALF", "-DCode(x)=x[0]", "-DCONST", "-UCONST")),
    ],
    ids=["in the source", "as options"],
)
def test_macros_do_not_reach_our_header(macros, options):
    code = """#define T float
    template <int CONST> __global__ void k(T* x, short n) { Code(x) = CONST * HALF; }"""
    compiled = nvrtc.compile_program(
        Program(macros + code, "k.cu", ("k<K>",), (), options), "sm_80"
    )
    assert str(compiled.signatures["k<K>"]) == "k<K>(float*, short)"


def test_an_error_names_its_line():
    with pytest.raises(CompileError, match=r"k\.cu\(2\): error.*oops"):
        nvrtc.compile_program(Program("\n__global__ void k() { oops; }", "k.cu", ("k",)), "sm_80")
