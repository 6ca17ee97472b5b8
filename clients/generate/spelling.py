"""Spells the API's types in Python and in TypeScript."""

import json
import keyword

from .schemas import Constant, Declaration, Field, ListOf, MapOf, Named, OneOf, Simple, Type

PYTHON = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "any": "Any"}
TYPESCRIPT = {"integer": "number", "any": "unknown"}

# A call's item goes straight into a provider's conversation, whose types are the provider's own.
UNTYPED_IN_PYTHON = {("Call", "item")}

PYTHON_HEAD = '''"""The API's documents, named as in its OpenAPI document."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from typing_extensions import NotRequired, TypedDict
'''


def python_module(types: dict[str, Declaration]) -> str:
    return "\n\n".join([PYTHON_HEAD, *(_python_declaration(name, declared) for name, declared in types.items())])


def _python_declaration(name: str, declared: Declaration) -> str:
    if not isinstance(declared.body, dict):
        return f"{name}: TypeAlias = {_python(declared.body)}\n{_docstring(declared.description, '')}"

    def annotation(key: str, field: Field) -> str:
        spelled = "Any" if (name, key) in UNTYPED_IN_PYTHON else _python(field.type)
        return spelled if field.required else f"NotRequired[{spelled}]"

    fields = declared.body.items()
    if any(keyword.iskeyword(key) or not key.isidentifier() for key in declared.body):
        entries = "".join(f"    {json.dumps(key)}: {annotation(key, field)},\n" for key, field in fields)
        return f'{name} = TypedDict("{name}", {{\n{entries}}})\n'
    lines = "".join(f"    {key}: {annotation(key, f)}\n{_docstring(f.description, '    ')}" for key, f in fields)
    return f"class {name}(TypedDict):\n" + (_docstring(declared.description, "    ") + lines or "    pass\n")


def _python(type: Type) -> str:
    match type:
        case Simple(kind):
            return PYTHON[kind]
        case Constant(value):
            return f"Literal[{json.dumps(value)}]"
        case Named(name):
            return name
        case ListOf(item):
            return f"list[{_python(item)}]"
        case MapOf(value):
            return f"dict[str, {_python(value)}]"
        case OneOf(options):
            constants = ", ".join(json.dumps(option.value) for option in options if isinstance(option, Constant))
            others = [_python(option) for option in options if not isinstance(option, Constant)]
            others.sort(key=lambda spelled: spelled == "None")
            return " | ".join([f"Literal[{constants}]", *others] if constants else others)


def _docstring(text: str, indent: str) -> str:
    return f'{indent}""{json.dumps(" ".join(text.split()), ensure_ascii=False)}""\n' if text else ""


def typescript_module(types: dict[str, Declaration]) -> str:
    return "".join(f"\n{_typescript_declaration(name, declared)}" for name, declared in types.items())


def _typescript_declaration(name: str, declared: Declaration) -> str:
    comment = _comment(declared.description, "")
    if not isinstance(declared.body, dict):
        return f"{comment}export type {name} = {_typescript(declared.body)};\n"
    lines = ""
    for key, field in declared.body.items():
        spelled = (key if key.isidentifier() else json.dumps(key)) + ("" if field.required else "?")
        lines += f"{_comment(field.description, '  ')}  {spelled}: {_typescript(field.type)};\n"
    return f"{comment}export interface {name} {{\n{lines}}}\n"


def _typescript(type: Type) -> str:
    match type:
        case Simple(kind):
            return TYPESCRIPT.get(kind, kind)
        case Constant(value):
            return json.dumps(value)
        case Named(name):
            return name
        case ListOf(item):
            return f"({_typescript(item)})[]" if isinstance(item, OneOf) else f"{_typescript(item)}[]"
        case MapOf(value):
            return f"Record<string, {_typescript(value)}>"
        case OneOf(options):
            return " | ".join(map(_typescript, options))


def _comment(text: str, indent: str) -> str:
    line = " ".join(text.split()).replace("*/", "*\\/")
    return f"{indent}/** {line} */\n" if line else ""
