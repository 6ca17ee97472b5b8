"""Derives the synchronous Python client from the source of the asynchronous one.

The result holds no logic. Each method has its model's signature and docstring, and calls it through a transport that
blocks instead of suspending.
"""

import ast

Method = ast.FunctionDef | ast.AsyncFunctionDef

HEAD = '''"""The same client, for programs with no event loop. One client may be shared by threads."""

from __future__ import annotations

{imports}
from . import client
from .transport import BlockingTransport, finish


class _Connection(client.Tollgate):
    _transport_type = BlockingTransport
'''

RENAMED = {"__aenter__": "__enter__", "__aexit__": "__exit__"}


def blocking_client(source: str) -> str:
    module = ast.parse(source)
    imports = [ast.unparse(node) for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
    if any("asyncio" in line for line in imports):
        raise SystemExit("client.py also runs with no event loop, so it may wait only through its transport")
    classes = [node for node in module.body if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]
    names = {node.name for node in classes}
    return "\n\n".join([HEAD.format(imports="\n".join(imports)), *(_class(node, names) for node in classes)])


def _class(model: ast.ClassDef, classes: set[str]) -> str:
    methods = [node for node in model.body if isinstance(node, Method)]
    [initialiser] = [method for method in methods if method.name == "__init__"]
    if model.name == "Tollgate":
        members = [_define(initialiser, f"self._inner = _Connection({_forwarded(initialiser, classes)})")]
    else:
        members = [f"def __init__(self, inner: client.{model.name}) -> None:\n    self._inner = inner"]
        members[0] += "".join(f"\n    self.{name} = inner.{name}" for name in _attributes(initialiser))
    public = [method for method in methods if method.name in RENAMED or not method.name.startswith("_")]
    members += [_define(method, _call(method, classes)) for method in public]
    body = "\n\n".join([f'"""{ast.get_docstring(model)}"""', *members])
    return f"class {model.name}:\n" + "".join(f"    {line}".rstrip() + "\n" for line in body.split("\n"))


def _attributes(initialiser: Method) -> list[str]:
    stored = [node for node in ast.walk(initialiser) if isinstance(node, ast.Attribute)]
    return [node.attr for node in stored if isinstance(node.ctx, ast.Store) and not node.attr.startswith("_")]


def _call(method: Method, classes: set[str]) -> str:
    call = f"self._inner.{method.name}({_forwarded(method, classes)})"
    if isinstance(method, ast.AsyncFunctionDef):
        call = f"finish({call})"
    if method.name == "__aenter__":
        return f"{call}\nreturn self"
    returned = _spelled(method.returns)
    return f"return {returned}({call})" if returned in classes else f"return {call}"


def _forwarded(method: Method, classes: set[str]) -> str:
    def value(parameter: ast.arg) -> str:
        return parameter.arg + ("._inner" if _spelled(parameter.annotation) in classes else "")

    parameters = method.args
    passed = [value(parameter) for parameter in [*parameters.posonlyargs, *parameters.args][1:]]
    passed += [f"*{parameters.vararg.arg}"] if parameters.vararg else []
    passed += [f"{parameter.arg}={value(parameter)}" for parameter in parameters.kwonlyargs]
    passed += [f"**{parameters.kwarg.arg}"] if parameters.kwarg else []
    return ", ".join(passed)


def _spelled(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation).strip("'") if annotation else ""


def _define(model: Method, body: str) -> str:
    signature = f"def {RENAMED.get(model.name, model.name)}({ast.unparse(model.args)}) -> {_spelled(model.returns)}:"
    docstring = ast.get_docstring(model)
    lines = (f'"""{docstring}"""\n{body}' if docstring else body).split("\n")
    return "\n    ".join([signature, *lines])
