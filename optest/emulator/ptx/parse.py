"""Reads PTX text: a module's variables and functions, and a function's instructions."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

NAME = r"[A-Za-z_$%][\w$]*"

_INLINE = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SECTION = re.compile(r"^\s*\.section\s[^{]*\{[^}]*\}", re.MULTILINE)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)".*', re.MULTILINE)
_HEADING = re.compile(r"^\s*\.(version|target|address_size)\s.*", re.MULTILINE)
_TOP_LEVEL = re.compile(r"\s*([^;{=]*)(=[^;]*;|;|\{)")
_FUNCTION = re.compile(
    rf"\.(entry|func)\s*(?:\.attribute\s*\(.*?\)\)\s*)?(?:\(([^)]*)\))?\s*({NAME})"
    r"\s*(?:\(([^)]*)\))?(.*)",
    re.DOTALL,
)
_DECLARATION = re.compile(
    rf"\.(?P<space>reg|param|local|shared|global|const)\b(?P<qualifiers>.*?)"
    rf"\.(?P<type>pred|[bsuf]\d+(?:x2)?)\b(?:\s*\.\w+(?:\s+\d+)?)*\s*(?P<names>{NAME}.*)",
    re.DOTALL,
)
_STATEMENT = re.compile(
    rf"\s*(?:(?P<brace>[{{}}])|\.loc\s(?P<loc>.*)|(?P<label>{NAME})\s*:|(?P<text>[^;]*);)"
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{NAME})\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,]+")
_POSITION = re.compile(r"(?:^|inlined_at)\s*(\d+)\s+(\d+)\s+(\d+)")

Lines = tuple[tuple[int, int], ...]  # (file number, line), from an inlined function outwards


class NotTranslated(Exception):
    """PTX that the translator does not know. The message is the part that it stopped at."""


class Declaration(NamedTuple):
    space: str
    name: str
    type: str
    length: int  # 0 for an array of open size, as dynamic shared memory is
    alignment: int
    initializer: str = ""

    @property
    def size(self) -> int:
        return self.length * type_bits(self.type) // 8


@dataclass(eq=False)
class Scope:
    """A pair of braces. Inline PTX declares registers and labels of its own in one."""

    outer: "Scope | None"
    number: int
    registers: dict[str, str] = field(default_factory=dict)  # types; `%r<9>` is kept as `%r<`
    variables: dict[str, Declaration] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)  # with the targets of a jump table

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def find_register(self, name: str) -> tuple["Scope", str] | None:
        """The scope that declares a register, and its type."""
        family = f"{name.rstrip('0123456789')}<"
        for scope in self.outwards():
            if kind := scope.registers.get(name) or scope.registers.get(family):
                return scope, kind
        return None


class Instruction(NamedTuple):
    guard: str | None
    name: str  # the opcode with its modifiers, or a label with its colon
    operands: list[str]
    scope: Scope
    lines: Lines


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    results: list[Declaration]
    parameters: list[Declaration]
    directives: str
    body: str

    def thread_limit(self, directive: str) -> tuple[int, ...] | None:
        """The extents after `.maxntid` or `.reqntid`."""
        found = re.search(rf"\.{directive}\s+([\d,\s]+)", self.directives)
        return tuple(map(int, found[1].split(","))) if found else None


@dataclass(frozen=True)
class Module:
    files: dict[int, str]
    variables: dict[str, Declaration]
    functions: dict[str, Function]  # only those with a body


def type_bits(name: str) -> int:
    found = re.fullmatch(r"[a-z]+(\d+)(x2)?", name)
    return int(found[1]) * (2 if found[2] else 1) if found else 8


def parse_module(ptx: str) -> Module:
    # LLVM counts the lines of inline PTX as if each were a line of the source. Triton's are not.
    text = _INLINE.sub(lambda inline: re.sub(r"\.loc\s.*", "", inline[0]), ptx)
    text = _SECTION.sub("", _COMMENT.sub(lambda match: match[1] or "", text))
    files = {int(number): path for number, path in _FILE.findall(text)}
    text = _HEADING.sub("", _FILE.sub("", text))
    variables: dict[str, Declaration] = {}
    functions, position = {}, 0
    while statement := _TOP_LEVEL.match(text, position):
        head, position = statement[1], statement.end()
        function = _FUNCTION.search(head)
        if function and statement[2] == "{":
            end = _closing_brace(text, position)
            kind, results, name, parameters, directives = function.groups("")
            lists = (_parameters(results), _parameters(parameters))
            functions[name] = Function(
                name, kind == "entry", *lists, directives, text[position:end]
            )
            position = end + 1
        elif not function:
            variables |= {each.name: each for each in _declarations(head, statement[2].strip("=;"))}
    return Module(files, variables, functions)


def parse_body(function: Function) -> tuple[list[Instruction], list[Scope]]:
    scope = Scope(None, 0)
    scope.variables.update({each.name: each for each in [*function.results, *function.parameters]})
    scopes, instructions, label = [scope], [], ""
    lines: Lines = ()
    lines_at: dict[tuple[str, ...], Lines] = {}
    for statement in _STATEMENT.finditer(function.body):
        if statement["brace"] == "{":
            scopes.append(scope := Scope(scope, len(scopes)))
        elif statement["brace"]:
            scope = scope.outer or scope
        elif statement["loc"]:
            own, *caller = _POSITION.findall(statement["loc"])
            callers = lines_at.get(caller[0], (_line(caller[0]),)) if caller else ()
            lines_at[own] = (_line(own), *callers)
            if int(own[1]):  # line 0 marks code that the compiler merged from several lines
                lines = lines_at[own]
        elif statement["label"]:
            scope.labels[label := statement["label"]] = []
            instructions.append(Instruction(None, f"{label}:", [], scope, lines))
        elif (text := statement["text"]).startswith(".branchtargets"):
            scope.labels[label] = re.findall(NAME, text)[1:]
        elif text.startswith("."):
            _declare(scope, text)
        elif text:
            found = _INSTRUCTION.fullmatch(text)
            guard, name, operands = found.groups() if found else (None, text, "")
            operands = _OPERAND.findall("".join(operands.split()))
            instructions.append(Instruction(guard, name, operands, scope, lines))
    return instructions, scopes


def _line(position: tuple[str, ...]) -> tuple[int, int]:
    return int(position[0]), int(position[1])


def _declare(scope: Scope, text: str) -> None:
    if text.startswith((".pragma", ".callprototype", ".calltargets")):
        return
    for declaration in _declarations(text):
        if declaration.space == "reg":
            scope.registers[declaration.name] = declaration.type
        else:
            scope.variables[declaration.name] = declaration


def _parameters(text: str) -> list[Declaration]:
    return [each for part in text.split(",") for each in _declarations(part)]


def _declarations(text: str, initializer: str = "") -> list[Declaration]:
    """What one statement declares. Anything else is left to fail where it is used."""
    found = _DECLARATION.search(text)
    if not found or ".v" in found["qualifiers"]:
        return []
    aligned = re.search(r"\.align\s+(\d+)", found["qualifiers"])
    alignment = int(aligned[1]) if aligned else type_bits(found["type"]) // 8
    declarations = []
    for name, extents in re.findall(rf"({NAME}<?)[\d>\s]*((?:\[\d*\])*)", found["names"]):
        length = math.prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", extents))
        declarations.append(
            Declaration(found["space"], name, found["type"], length, alignment, initializer)
        )
    return declarations


def _closing_brace(text: str, position: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise NotTranslated("a function with no end")
