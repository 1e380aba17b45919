"""Declares, for the stand-in of torch's C++ API, the operators that a source names.

The signatures are read from the installed torch's own headers, so a call compiles here only if it
does there, and means the same. Each body hands its arguments to that overload in Python.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

import torch

_ATEN = Path(torch.__file__).with_name("include") / "ATen"
_TENSOR_HEADER = _ATEN / "core" / "TensorBody.h"
_CALLED = re.compile(r"\b([A-Za-z_]\w*)\s*\(|::\s*(\w+)")
# torch puts each overload's schema in a comment above its definition.
_DEFINITION = re.compile(
    r"^// aten::(?P<overload>[\w.]+)\(.*\n"
    r"inline (?P<result>.*?) ?(?:Tensor::)?(?P<name>\w+)\((?P<parameters>.*)\)(?: const)? \{$",
    re.MULTILINE,
)
_METHOD_DECLARATION = re.compile(r"^  \S.*? (\w+)\((.*)\) const;$", re.MULTILINE)
_DEFAULT = re.compile(r'=(\{[^}]*\}|"[^"]*"|[^,]*)')
_ABSENT_TYPES = re.compile(r"Sym[IBF]|Dimname|Storage|Stream|QScheme|c10::List|std::array")


def headers(texts: Iterable[str]) -> dict[str, str]:
    """By name, the two files that include/optest_torch.h includes."""
    names = {called or scoped for text in texts for called, scoped in _CALLED.findall(text)}
    return {
        "optest_declared_methods.h": "".join(_methods(names)),
        "optest_declared_functions.h": "".join(_functions(names)),
    }


def identity() -> tuple[str, ...]:
    return torch.__version__, Path(__file__).read_text("utf-8")


def _functions(names: Collection[str]) -> Iterator[str]:
    # sum_out is declared beside sum, and relu_ beside relu.
    for stem in sorted({re.sub(r"(_outf?|_)$", "", name) for name in names} & _operators()):
        for found in _DEFINITION.finditer((_ATEN / "ops" / f"{stem}.h").read_text("utf-8")):
            if found["name"] in names:
                yield _defined(found, found["parameters"], is_method=False)


def _methods(names: Collection[str]) -> Iterator[str]:
    text = _TENSOR_HEADER.read_text("utf-8")
    with_defaults = {  # which only the declaration in the class has
        (name, _DEFAULT.sub("", parameters)): parameters
        for name, parameters in _METHOD_DECLARATION.findall(text)
    }
    for found in _DEFINITION.finditer(text):
        if found["name"] in names:
            parameters = with_defaults[found["name"], found["parameters"]]
            yield _defined(found, parameters, is_method=True)


@cache
def _operators() -> frozenset[str]:
    return frozenset(path.stem for path in (_ATEN / "ops").iterdir())


def _defined(found: re.Match[str], parameters: str, *, is_method: bool) -> str:
    if _ABSENT_TYPES.search(found["result"] + parameters):
        return ""
    names = re.findall(r"(\w+)(?:, |$)", _DEFAULT.sub("", parameters))
    arguments = ['{"self", object_}'] * is_method
    arguments += [f'{{"{name}", optest::to_python({name})}}' for name in names]
    call = f'optest::aten("{found["overload"]}", {{{", ".join(arguments)}}})'
    # A copy serves as well as a reference, since a Tensor is a handle.
    result = re.sub(r"const | ?&", "", found["result"])
    body = call if result == "void" else f"return optest::from_python<{result}>({call})"
    return f"inline {result} {found['name']}({parameters}){' const' * is_method} {{ {body}; }}\n"
