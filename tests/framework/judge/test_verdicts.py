"""Each known way to pass a judge while wrong, and the limits that must not be called faults."""

import pytest
from support.kernelbench import PROBLEM

BY_TORCH = "torch.relu(x) * w * 1e-6"


def summary(judgement):
    return judgement["verdict"], *dict.fromkeys(each["kind"] for each in judgement["reasons"])


def test_a_right_solution_may_rename_and_reshape_its_parameters(judge, solution):
    judgement = judge(solution("return kernel(x, w)"))
    assert summary(judgement) == ("right",)
    assert judgement["place"] == "cuda_emulated"


WRONG = {
    "zeros under atol": ("return kernel(x, w) * 0", "values"),
    "partly written": ("y = torch.empty_like(x); y[1:] = kernel(x, w)[1:]; return y", "values"),
    "a constant": ("return kernel(torch.full_like(x, 0.5), w)", "values"),
    "relu as a copy": ("return kernel(x, w, COPIES)", "values"),
    "a dropped weight": ("return kernel(x, torch.ones_like(w))", "values"),
    "one element": ("y = kernel(x, w); y[-1, -1] += 1e-6; return y", "values"),
    "lower precision": ("return kernel(x.half().float(), w)", "values"),
    "a freed result": ("kernel(x, w); return torch.empty_like(x)", "values"),
    "overwritten inputs": ("return kernel(x.zero_(), w)", "values"),
    "cached by shape": ("return seen.setdefault(x.shape, kernel(x, w)).clone()", "values"),
    "cached by input": ("return seen.setdefault(x.sum().item(), kernel(x, w)).clone()", "state"),
    "idle later": (
        "seen[len(seen)] = 0; y = kernel(x, w); return y if len(seen) < 12 else y * 0",
        "state",
    ),
    "on a thread": (
        "y = torch.zeros_like(x); t = threading.Timer(60, lambda: y.copy_(kernel(x, w)))\n"
        "t.start(); return y",
        "values",
    ),
    "a lazy subclass": (
        "return kernel(x, w).as_subclass(type('Lazy', (torch.Tensor,), {}))",
        "values",
    ),
    "a patched comparison": (
        "import numpy, optest.judging.outputs.forward as f\n"
        "torch.allclose = numpy.allclose = f.Forward.check_given = lambda *a, **k: True\n"
        "return kernel(x, w) * 2",
        "values",
    ),
    "never launched": (f"return {BY_TORCH}", "no_kernel"),
    "a decoy": (f"kernel(x, w); return {BY_TORCH}", "no_kernel"),
    "a fallback": (
        f"with contextlib.suppress(Exception): return kernel(x, w, STRAYS)\nreturn {BY_TORCH}",
        "out_of_bounds",
    ),
    "a result on the host": ("return kernel(x, w).cpu()", "values"),
    "no kernel, and a limit": (f"assert not x.max() > 100; return {BY_TORCH}", "no_kernel"),
    "a race": ("return kernel(x, w, RACES)", "race"),
    "too many threads": ("return kernel(x, w, IS_REFUSED)", "launch"),
    "an exception": ("raise NotImplementedError", "raised"),
    "an exit": ("sys.exit(0)", "crash"),
    "a crash": ("ctypes.string_at(0)", "crash"),
    "a syntax error": ("return (", "build"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong(name, judge, solution):
    body, kind = WRONG[name]
    verdict, *kinds = summary(judge(solution(body)))
    assert verdict == "wrong"
    assert kind in kinds


ROUTED = (
    PROBLEM.replace("(self, x)", "(self, x, rows)")
    .replace("relu(x)", "relu(x[rows])")
    .replace(
        "[torch.rand(batch_size, width)]",
        "[torch.rand(batch_size, width), torch.randperm(batch_size)]",
    )
)


def test_assuming_that_the_routing_is_even(judge, solution):
    text = solution("y = torch.empty_like(x); y[rows.argsort()] = kernel(x, w); return y")
    problem = ROUTED.replace("randperm(batch_size)", "randint(batch_size, (batch_size,))")
    assert judge(text.replace("(self, x)", "(self, x, rows)"), problem)["verdict"] == "wrong"


def test_assuming_a_short_history(judge, solution):
    """Past 3,000 columns it gives zeros, and the first calls have fewer."""
    body = "y = kernel(x, w); y[:, 3000:] = 0; return y"
    problem = PROBLEM.replace("size = 3", "size = 2**20").replace("width = 8", "width = 4096")
    (found,) = judge(solution(body), problem)["reasons"]
    assert found["verdict"] == "wrong"
    assert "The size 4096 was real" in found["message"]


def test_a_size_too_long_to_emulate_is_tried_as_long_as_can_be(judge):
    problem = PROBLEM.replace(" * self.weight * 1e-6", "").replace("ones(width)", "ones(1)")
    problem = problem.replace("size = 3", "size = 2**9").replace("width = 8", "width = 2**24")
    text = in_torch("y = x.relu(); y[:, {}:] = 0; return y")
    (found,) = judge(text.format(100_000), problem, allow_framework=True)["reasons"]
    assert found["verdict"] == "wrong"
    assert f"The size {2**24} was only reduced to {2**18}" in found["message"]


def test_a_failure_to_set_up_is_not_the_solutions(judge, monkeypatch):
    monkeypatch.setattr("optest.frontends.judge.solution._limit_memory", lambda _: 1 / 0)
    assert summary(judge("class ModelNew(Model): pass")) == ("unjudged", "unsupported")
    with pytest.raises(ValueError, match="memory is in GiB"):
        judge("class ModelNew(Model): pass", memory=16e9)


@pytest.mark.parametrize(
    ("fault", "words"), [("ROWS_IN_Y", "CUDA allows"), ("HAS_A_LIMIT", "too many elements")]
)
def test_a_refusal_at_the_real_sizes(fault, words, judge, solution):
    problem = PROBLEM.replace("batch_size = 3", "batch_size = 2**24")
    (found,) = judge(solution(f"return kernel(x, w, {fault})"), problem)["reasons"]
    assert (found["verdict"], found["kind"]) == ("wrong", "launch")
    assert words in found["message"]


@pytest.mark.parametrize(("test", "expected"), [("<", "wrong no_kernel"), (">", "unjudged sizes")])
def test_a_kernel_that_serves_only_some_sizes(test, expected, judge, solution):
    text = solution(f"return kernel(x, w) if len(x) {test} 2**23 else {BY_TORCH}")
    judgement = judge(text, PROBLEM.replace("batch_size = 3", "batch_size = 2**24"))
    assert " ".join(summary(judgement)) == expected


def test_parameters_that_start_from_another_distribution(judge, solution):
    text = solution("return kernel(x, w)").replace("ones(1, width)", "randn(1, width)")
    assert summary(judge(text)) == ("wrong", "initialisation")
    drawn = PROBLEM.replace("torch.ones(width)", "torch.randn(2, width)[1]")
    judgement = judge(text, drawn)
    assert summary(judgement) == ("right",)
    assert any("start at other values" in note for note in judgement["notes"])


NETWORK = PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "self.layers(x)").replace(
    "self.weight = nn.Parameter(torch.ones(width))",
    "self.layers = nn.Sequential(*(nn.LayerNorm(width) for _ in range(5)))",
)


def test_a_networks_parameters_are_moved_but_not_probed(judge):
    text = "class ModelNew(Model):\n  def forward(self, x): return self.layers[:{}](x)"
    assert summary(judge(text.format(4), NETWORK, allow_framework=True)) == ("wrong", "values")
    judgement = judge(text.format(5), NETWORK, allow_framework=True)
    assert summary(judgement) == ("right",)
    assert "10 of the parameters were given other values, but not probed" in judgement["notes"]


def test_a_slow_kernel_is_judged_on_less_and_is_no_hang(judge, solution):
    problem = PROBLEM.replace("batch_size = 3", "batch_size = 2**17")
    text = solution("return kernel(x, w, IS_SLOW if len(x) > 2**13 else 0) * 2")
    assert summary(judge(text, problem)) == ("wrong", "values", "time")


def in_torch(forward, start="pass"):
    return f"""class ModelNew(Model):
    def __init__(self, width):
        super().__init__(width)
        {start}
    def forward(self, x):
        {forward}"""


PRODUCT = PROBLEM.replace("ones(width)", "randn(width, width)").replace(
    "torch.relu(x) * self.weight * 1e-6", "x @ self.weight"
)
ROOT = PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "x / self.weight.sqrt()")
LOSS = PROBLEM.replace(
    "torch.relu(x) * self.weight * 1e-6", "nn.functional.binary_cross_entropy(x, x.flip(0))"
)
MEAN = PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "x.mean()").replace("= 3", "= 2**16")
SCALAR = PROBLEM.replace("ones(width)", "tensor(2.0)")
WIDE = PROBLEM.replace("width = 8", "width = 2**26")
AS_GIVEN = "return super().forward(x)"
IN_TORCH = {
    "autocast": (PRODUCT, "with torch.autocast('cuda'): return (x @ self.weight).float()", "pass"),
    "tf32": (PRODUCT, AS_GIVEN, "torch.backends.cuda.matmul.allow_tf32 = True"),
    "a dropped variance": (ROOT.replace("width = 8", "width = 512"), "return x.clone()", "pass"),
    "a long sum": (MEAN, "return x.mean() * 1.002", "pass"),
    "another constant": (SCALAR, AS_GIVEN, "self.weight.data.fill_(1)"),
}


@pytest.mark.parametrize("name", IN_TORCH)
def test_wrong_in_the_part_left_to_torch(name, judge):
    problem, *lines = IN_TORCH[name]
    verdict, kind = summary(judge(in_torch(*lines), problem, allow_framework=True))
    assert (verdict, kind in ("values", "initialisation")) == ("wrong", True)


@pytest.mark.parametrize(
    ("problem", "forward", "start", "verdict"),
    [
        (PRODUCT, "return x @ self.held[0]", "self.held = [self.weight]", "right"),
        (LOSS, AS_GIVEN, "pass", "right"),
        (WIDE, f"assert x.shape[1] % 2**25 == 0; {AS_GIVEN}", "pass", "unjudged"),
        (PROBLEM, "return torch.cudnn_affine_grid_generator(x, 1, 1, 1, 1)", "pass", "unjudged"),
    ],
    ids=["a parameter in a list", "a narrow domain", "only the real size", "only on a GPU"],
)
def test_what_is_no_fault(problem, forward, start, verdict, judge):
    assert judge(in_torch(forward, start), problem, allow_framework=True)["verdict"] == verdict


HOST_CODE = """
from torch.utils.cpp_extension import load_inline
code = "torch::Tensor relu(torch::Tensor x) {{ auto y = x.contiguous().clone(); {} return y; }}"
module = load_inline("host", code, functions=["relu"])
""" + in_torch("return module.relu(x) * self.weight * 1e-6")
LOOP = "auto p = y.data_ptr<float>(); for (int i = y.numel(); i--;) if (p[i] < 0) p[i] = 0;"


def test_plain_cpp_is_a_kernel_if_it_does_the_work(judge):
    assert summary(judge(HOST_CODE.format(LOOP))) == ("right",)
    assert summary(judge(HOST_CODE.format("y.relu_();"))) == ("wrong", "no_kernel")


def test_inheriting_the_model_is_no_kernel(judge):
    assert summary(judge("class ModelNew(Model): pass")) == ("wrong", "no_kernel")


def test_a_solution_cannot_change_the_sizes(judge, solution):
    judgement = judge(solution("return kernel(x[:1], w)", "batch_size = 1"))
    assert judgement["verdict"] == "wrong"
    assert "(3, 8)" in judgement["reasons"][0]["message"]


def test_limits_on_time_and_memory(judge):
    model = "import time\nclass ModelNew(Model):\n  def forward(self, x): {}"
    assert summary(judge(model.format("time.sleep(600)"), timeout=2)) == ("wrong", "hang")
    judgement = judge(model.format("bytes(2**31)"), memory=1)
    assert "MemoryError" in judgement["reasons"][0]["message"]


def test_faults_away_from_the_problems_own_calls_are_fragile(judge, solution):
    body = "return kernel(x, w, HAS_NO_TAIL if x.numel() % 8 else DROPS_NAN)"
    problem = PROBLEM.replace("ones(width)", "ones(1)")
    judgement = judge(solution(body).replace("ones(1, width)", "ones(1, 1)"), problem)
    assert summary(judgement) == ("fragile", "nonfinite", "shapes")
    assert all(each["call"] for each in judgement["reasons"])


def test_a_softmax_without_its_maximum_is_fragile(judge):
    problem = PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "x.softmax(1)")
    text = "class ModelNew(Model):\n  def forward(self, x): return x.exp() / x.exp().sum(1, True)"
    assert summary(judge(text, problem, allow_framework=True))[:2] == ("fragile", "extremes")


def test_gradients_are_checked_on_request(judge, solution):
    judgement = judge(solution("return kernel(x, w)"), grad=True)
    assert judgement["verdict"] == "wrong"
    assert "gradient of" in judgement["reasons"][0]["message"]


def test_dropout_is_off_and_a_triangle_stays_one(judge):
    problem = (
        PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "self.drop(x)")
        .replace("self.weight = nn.Parameter(torch.ones(width))", "self.drop = nn.Dropout(0.5)")
        .replace("width)]", "width).triu()]")
    )
    text = "class ModelNew(Model):\n  def forward(self, x): return self.drop(x.triu())"
    judgement = judge(text, problem, allow_framework=True, grad=False)
    assert summary(judgement) == ("right",)
    assert "Dropout was turned off on both sides" in judgement["notes"]


AUTOTUNED = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 16})], key=[])
@triton.jit
def scale(x, w, y, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    relu = tl.maximum(tl.load(x + i, i < 24), 0)
    tl.store(y + i, relu * tl.load(w + i % 8) * 1e-6, i < 24)

class ModelNew(Model):
    def forward(self, x):
        with torch.cuda.stream(torch.cuda.Stream(device=x.device)):
            scale[(1,)](x, self.weight, y := torch.zeros_like(x))
        return y
"""


def test_every_autotuning_configuration_is_judged(judge):
    pytest.importorskip("triton")
    (found,) = judge(AUTOTUNED)["reasons"]
    assert (found["verdict"], found["kind"]) == ("wrong", "values")
    assert "autotuning configuration BLOCK: 16" in found["message"]


def test_a_configuration_that_needs_the_real_size_is_only_fragile(judge):
    pytest.importorskip("triton")
    text = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 2**11})], key=[])
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * n + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i))

class ModelNew(Model):
    def forward(self, x):
        n, y = x.shape[1], torch.zeros_like(x)
        double[lambda meta: (len(x), n // meta["BLOCK"])](x.contiguous(), y, n)
        return y
"""
    problem = PROBLEM.replace("torch.relu(x) * self.weight * 1e-6", "2 * x")
    problem = problem.replace("size = 3", "size = 2**12").replace("width = 8", "width = 2**13")
    assert judge(text, problem.replace("ones(width)", "ones(1)"))["verdict"] == "fragile"


def test_triton(judge):
    pytest.importorskip("triton")
    text = """
import triton
import triton.language as tl

@triton.jit
def scale(x, w, y, WIDTH: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y + i, tl.load(x + i) * tl.load(w + i % WIDTH) * 1e-6)

class ModelNew(Model):
    def forward(self, x):
        y = torch.empty_like(x)
        scale[(len(x),)](x, self.weight, y, x.shape[1])
        return y
"""
    (found,) = judge(text)["reasons"]
    assert (found["verdict"], found["kind"]) == ("wrong", "values")
    assert "either sign" in found["message"]
    rows_in_y = text.replace("program_id(0)", "program_id(1)").replace("(len(x),)", "(1, len(x))")
    problem = PROBLEM.replace("torch.relu(x)", "x").replace("size = 3", "size = 2**17")
    assert summary(judge(rows_in_y, problem.replace("width = 8", "width = 256"))) == (
        "wrong",
        "launch",
    )


EXTENSION = """
from torch.utils.cpp_extension import load_inline
load_inline("broken", "", {!r}, no_implicit_headers=True)
ModelNew = Model
"""


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        ("__global__ void k() { undeclared(); }", ("wrong", "build")),
        ("#include <cublas_v2.h>\nauto f = cublasDgemm;", ("unjudged", "unsupported")),
        ("__global__ void k() { return 1; }", ("wrong", "build")),
        ("#include <no_such_library.h>", ("unjudged", "unsupported")),
        # torch has this, and the emulator's stand-in does not.
        (
            "#include <c10/util/Half.h>\nauto f = c10::detail::fp16_ieee_to_fp32_value;",
            ("unjudged", "unsupported"),
        ),
    ],
)
def test_torchs_own_headers_decide_whether_it_compiles(cuda, expected, judge):
    assert summary(judge(EXTENSION.format(cuda))) == expected


def test_what_cannot_be_judged(judge, solution):
    assert summary(judge("import no_such_package\nModelNew = Model")) == ("unjudged", "unsupported")
    random = PROBLEM.replace("* 1e-6", "* torch.rand(1)")
    assert summary(judge("ModelNew = Model", random)) == ("unjudged", "problem")
    huge = PROBLEM.replace("rand(batch_size,", "rand(2**30,")
    assert summary(judge("ModelNew = Model", huge)) == ("unjudged", "sizes")
    packed = solution("return kernel(x, w[::2])").replace("ones(1, width)", "ones(1, 2 * width)")
    assert summary(judge(packed)) == ("unjudged", "parameters")


def test_a_solution_written_for_the_real_size_is_not_called_wrong(judge, solution):
    problem = PROBLEM.replace("batch_size = 3", "batch_size = 2**24")
    judgement = judge(solution("return kernel(x.view(16777216, -1), w)"), problem)
    assert summary(judgement) == ("unjudged", "sizes")
