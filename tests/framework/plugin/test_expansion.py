import pytest
from support import toy

import optest

OUTPUT_TEST = "\n    def test_output(self):\n        self.check_output()\n"


def subclass(body):
    return f"class TestIt(Base):\n    {body}{OUTPUT_TEST}"


def test_an_unpinned_class_runs_on_every_variant(run):
    result = run(subclass("pass"))
    assert result.by_name == {f"TestIt::test_output__{name}": "passed" for name in toy.VARIANTS}


@pytest.mark.parametrize(
    ("body", "variants"),
    [
        ("dtype = np.float16", ["cpu_plain_float16"]),
        ("def init_dtype(self): self.dtype = 'float16'", ["cpu_plain_float16"]),
        ("def init_data_type(self): self.dtype = np.float16", ["cpu_plain_float16"]),
        ("def setUp(self): self.dtype = np.float16; super().setUp()", ["cpu_plain_float16"]),
        ("dtype = np.float16\n    def init_dtype(self): self.dtype(1)", ["cpu_plain_float16"]),
        ("library = 'onednn'", ["cpu_onednn_float32"]),
        ("def init_kernel_type(self): self.use_mkldnn = True", ["cpu_onednn_float32"]),
        ("def setUp(self): super().setUp(); self.attrs['use_onednn'] = 1", ["cpu_onednn_float32"]),
        ("use_cudnn = False", ["cpu_plain_float32", "cpu_plain_float16"]),
        ("place = 'cpu'", toy.VARIANTS),
        (
            "def setUp(self): super().setUp(); self.inputs['X'] = np.ones(3, 'float32')",
            ["cpu_plain_float32", "cpu_onednn_float32"],
        ),
    ],
)
def test_pins_narrow_the_variants(run, body, variants):
    result = run(subclass(body))
    assert result.variants == variants
    result.assert_outcomes(passed=len(variants))


@pytest.mark.parametrize(
    ("body", "variant"),
    [
        ("use_cudnn = use_mkldnn = True", "cuda_cudnn_float32"),
        ("library, dtype = 'onednn', np.float16", "cpu_onednn_float16"),
        ("place = 'xpu'", "xpu_plain_float32"),
    ],
)
def test_a_pin_that_no_kernel_meets_skips_with_the_reason(run, body, variant):
    result = run(subclass(body))
    assert result.by_name == {f"TestIt::test_output__{variant}": "skipped"}
    assert f"toy has no forward kernel for {variant}" in result.text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def setUp(self): self.op_type = 'pool2'", "Did you mean 'pool2d'"),
        ("library = 'cudn'", "Did you mean 'cudnn'"),
        ("place = 'cudda'", "Did you mean 'cuda'"),
        ("dtype = 'float1'", "Did you mean 'float16'"),
        ("def setUp(self): pass", "must set self.op_type"),
        ("def setUp(self): raise KeyError('typo')", "KeyError: 'typo'"),
    ],
)
def test_a_bad_class_is_a_collection_error_even_when_deselected(run, body, message):
    result = run(subclass(body), "-m", "cuda")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert message in result.text


def test_the_most_derived_dtype_hook_wins_whichever_it_spells(run):
    result = run("""
        class Middle(Base):
            def init_dtype(self): self.dtype = np.float32
        class TestIt(Middle):
            def init_data_type(self): self.dtype = np.float16
            def test_output(self): self.check_output()
    """)
    assert result.variants == ["cpu_plain_float16"]


def test_markers_select_place_library_and_dtype(run):
    optest.register_kernel("toy", library="mine", dtypes=["float16"])(toy.forward)
    assert run(subclass("pass"), "-m", "mine").variants == ["cpu_mine_float16"]
    assert run(subclass("pass"), "-m", "cpu and plain and float16").variants == [
        "cpu_plain_float16"
    ]


def test_a_cast_carries_its_out_dtype(run):
    body = "def setUp(self): super().setUp(); self.op_type = 'cast'; self.attrs = {'out_dtype': 4}"
    result = run(subclass(body), "--collect-only", "-q", "-m", "cpu and int8 and float16")
    assert [line for line in result.outlines if "::" in line] == [
        "test_it.py::TestIt::test_output__cpu_plain_int8"
    ]


def test_inheritance_marks_and_parameterized_multiply_with_variants(run):
    pytest.importorskip("parameterized")
    result = run("""
        from parameterized import parameterized, parameterized_class

        @parameterized_class([{"dtype": np.float16}, {"library": "onednn"}])
        class TestClasses(Base):
            def test_output(self): self.check_output()

        class TestMethods(Base):
            dtype = np.float16

            @parameterized.expand([(1.0,), (2.0,)])
            def test_gain(self, gain):
                self.attrs["gain"] = gain
                self.check_output()

            @unittest.expectedFailure
            def test_wrong(self):
                self.outputs = {"Out": np.zeros((3, 5))}
                self.check_output()

            @pytest.mark.skip("not today")
            def test_skipped(self): self.check_output()

        class TestChild(TestMethods):
            def test_gain_0(self): super().test_gain_0()
    """)
    result.assert_outcomes(passed=6, xfailed=2, skipped=2)


def test_data_from_set_up_class_still_pins(run):
    result = run("""
        class TestIt(Base):
            @classmethod
            def setUpClass(cls): cls.x = np.ones(3, "float16")
            def setUp(self): self.op_type, self.inputs = "toy", {"X": self.x}
            def test_output(self): self.check_output()
    """)
    assert result.by_name == {"TestIt::test_output__cpu_plain_float16": "passed"}


@pytest.mark.parametrize(
    ("condition", "passing"),
    [
        ("self.dtype == np.float16", ["cpu_plain_float16"]),
        ("self.library.startswith('one')", ["cpu_onednn_float32"]),
    ],
)
def test_a_set_up_that_skips_some_variants_keeps_the_others(run, condition, passing):
    body = f"def setUp(self): {condition} or self.skipTest('no'); super().setUp()"
    result = run(subclass(body))
    assert result.variants == toy.VARIANTS
    assert [name for name, outcome in result.by_name.items() if outcome == "passed"] == [
        f"TestIt::test_output__{name}" for name in passing
    ]


def test_a_class_that_skips_itself_is_skipped(run):
    run(subclass("def setUp(self): self.skipTest('no data')")).assert_outcomes(skipped=1)


def test_variants_parametrizes_a_function_with_the_same_markers(run):
    source = """
        @optest.variants("toy")
        def test_it(variant):
            x = np.linspace(-1, 1, 7).astype(variant.dtype)
            assert "strided" in optest.check_op("toy", variant, {"X": x}).probes
    """
    result = run(source, "-m", "float32 and not onednn")
    assert result.by_name == {"test_it[cpu_plain_float32]": "passed"}
    result.stdout.re_match_lines([r"toy +cpu +plain +pass \d+% \+grad"])


def test_seeds_differ_by_item_and_repeat_by_run(run):
    source = """
        class TestIt(Base):
            def test_output(self):
                print("\\ndrew", self.rng.random(), np.random.random())
                self.check_output()
    """

    def draws(*options):
        return [line for line in run(source, "-s", *options).outlines if line.startswith("drew")]

    first = draws()
    assert len(set(first)) == len(toy.VARIANTS)
    assert draws("-m", "onednn") == first[-1:]
    assert not set(draws("--optest-seed=1")) & set(first)
