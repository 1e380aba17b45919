"""A problem's or a solution's file: what it defines, and running it with other sizes."""

import ast
import re
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

Changes: TypeAlias = Mapping[str, tuple[Any, Any]]  # by variable: its own value, and the new one

_PROBLEM_NAMES = ("Model", "get_inputs", "get_init_inputs")
_HOOK = "__optest_apply_changes__"
_C_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Source:
    """It holds the text, so that it can be judged on a machine that lacks the file."""

    path: str
    text: str

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {str(path)!r}")
        try:
            with tokenize.open(path) as file:
                return cls(str(path), file.read())
        except (SyntaxError, UnicodeDecodeError):
            return cls(str(path), path.read_text("utf-8", "replace"))

    def tree(self) -> ast.Module:
        return ast.parse(self.text, self.path)

    def defines(self, name: str) -> bool:
        """By its text, since a solution with a syntax error must get a verdict."""
        binding = rf"^\s*(class|def)\s+{name}\b|^\s*{name}\s*=|\bimport\b.*\b{name}\b"
        return re.search(binding, self.text, re.MULTILINE) is not None


def require_problem(problem: Source) -> None:
    for name in _PROBLEM_NAMES:
        if not problem.defines(name):
            hint = "; it is a solution, and the problem comes first" * problem.defines("ModelNew")
            raise ValueError(f"{problem.path} defines no {name}{hint}")
    try:
        problem.tree()
    except SyntaxError as error:
        raise ValueError(f"{problem.path} is not valid Python: {error}") from None


def require_solution(solution: Source) -> None:
    if not solution.defines("ModelNew"):
        hint = "; it is a problem, and the solution comes second" * solution.defines("Model")
        raise ValueError(f"{solution.path} defines no ModelNew{hint}")


def execute(source: Source, changes: Changes, namespace: dict[str, Any]) -> dict[str, Any]:
    """Run the file. A variable changes as soon as it is assigned, so those derived from it follow.

    It changes only from the value that the problem gives it, since a solution may use the same
    name for something else.
    """

    def apply_changes(*names: str) -> None:
        for name in changes.keys() & names:
            old, new = changes[name]
            if type(namespace.get(name)) is type(old) and namespace[name] == old:
                namespace[name] = new

    tree, body = source.tree(), []
    for statement in tree.body:
        body.append(statement)
        if names := _assigned(statement):
            body += ast.parse(f"{_HOOK}(*{names!r})").body
    tree.body, namespace[_HOOK] = body, apply_changes
    exec(compile(tree, source.path, "exec", dont_inherit=True), namespace)
    return namespace


def independent_variables(source: Source) -> list[str]:
    """The module-level variables that are not computed from others."""
    return [
        name
        for statement in source.tree().body
        if not any(_is_name(node, ast.Load) for node in _value_of(statement))
        for name in _assigned(statement)
    ]


def integers_in(solution: Source, changes: Changes) -> set[int]:
    """Those written in its code, CUDA included, apart from its copy of the problem's own lines."""
    found: set[int] = set()
    for statement in solution.tree().body:
        is_copy = getattr(statement, "name", None) in _PROBLEM_NAMES
        if not (is_copy or changes.keys() & _assigned(statement)):
            for value in _constants(statement):
                code = _C_COMMENT.sub("", str(value))
                found.update(map(int, re.findall(r"(?<![\w.])(\d{1,18})[uUlL]*\b", code)))
    return found


def _constants(node: ast.AST) -> Iterator[Any]:
    if isinstance(node, ast.Constant):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        for child in ast.iter_child_nodes(node):
            yield from _constants(child)


def _assigned(statement: ast.stmt) -> list[str]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return [node.id for node in nodes if isinstance(node, ast.Name) and _is_name(node, ast.Store)]


def _value_of(statement: ast.stmt) -> Iterator[ast.AST]:
    return ast.walk(getattr(statement, "value", None) or statement)


def _is_name(node: ast.AST, context: type[ast.expr_context]) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, context)
