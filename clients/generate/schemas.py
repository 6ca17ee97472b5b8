"""Reads the OpenAPI document's schemas into the few kinds of type that both languages have."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

Schema = dict[str, Any]


@dataclass(frozen=True)
class Simple:
    kind: Literal["string", "integer", "number", "boolean", "null", "any"]


@dataclass(frozen=True)
class Constant:
    value: str


@dataclass(frozen=True)
class Named:
    name: str


@dataclass(frozen=True)
class ListOf:
    item: Type


@dataclass(frozen=True)
class MapOf:
    value: Type


@dataclass(frozen=True)
class OneOf:
    options: tuple[Type, ...]


Type = Simple | Constant | Named | ListOf | MapOf | OneOf


@dataclass(frozen=True)
class Field:
    type: Type
    required: bool
    description: str


@dataclass(frozen=True)
class Declaration:
    """A name, for an object with these fields or for another type."""

    body: dict[str, Field] | Type
    description: str


def read_types(schemas: dict[str, Schema]) -> dict[str, Declaration]:
    """Each declaration comes after those that it names. The clients unwrap pages, so those get no type."""
    reader = Reader(schemas)
    for name in schemas:
        if not name.startswith("List_"):
            reader.declare(name, schemas[name])
    return reader.declared


class Reader:
    def __init__(self, schemas: dict[str, Schema]) -> None:
        self.schemas = schemas
        self.declared: dict[str, Declaration] = {}
        self.started: set[str] = set()

    def declare(self, name: str, schema: Schema) -> Named:
        if name not in self.started:
            self.started.add(name)
            body = self.fields(schema, name) if self.is_record(schema) else self.type(schema, name)
            self.declared[name] = Declaration(body, schema.get("description", ""))
        return Named(name)

    def is_record(self, schema: Schema) -> bool:
        if "$ref" in schema:
            return self.is_record(self.schemas[_target(schema)])
        if "oneOf" in schema:
            return all(map(self.is_record, schema["oneOf"]))
        return "properties" in schema or "allOf" in schema

    def fields(self, schema: Schema, name: str) -> dict[str, Field]:
        """A choice between objects becomes one object, in which a field is required only if every choice has it."""
        if "$ref" in schema:
            return self.fields(self.schemas[_target(schema)], _target(schema))
        found: dict[str, Field] = {}
        for part in schema.get("allOf", []):
            found |= self.fields(part, name)
        choices = [self.fields(choice, name) for choice in schema.get("oneOf", [])]
        for key in dict.fromkeys(key for choice in choices for key in choice):
            forms = [choice[key] for choice in choices if key in choice]
            required = len(forms) == len(choices) and all(form.required for form in forms)
            found[key] = replace(forms[0], type=_union([form.type for form in forms]), required=required)
        for key, inner in schema.get("properties", {}).items():
            described = next((s["description"] for s in [inner, *inner.get("oneOf", [])] if "description" in s), "")
            found[key] = Field(self.type(inner, name + _title(key)), key in schema.get("required", []), described)
        return found

    def type(self, schema: Schema, name: str) -> Type:
        """`name` is for an object that the document leaves unnamed."""
        if "$ref" in schema:
            return self.declare(_target(schema), self.schemas[_target(schema)])
        if self.is_record(schema):
            while name in self.schemas or name in self.started:
                name += "Fields"
            return self.declare(name, schema)
        if "oneOf" in schema:
            return _union([self.type(option, name) for option in schema["oneOf"]])
        if "enum" in schema:
            return _union([Constant(value) for value in schema["enum"]])
        kind = schema.get("type", "any")
        if isinstance(kind, list):
            return _union([self.type({**schema, "type": one}, name) for one in kind])
        if kind == "array":
            return ListOf(self.type(schema.get("items") or {}, name))
        if kind == "object":
            return MapOf(self.type(schema.get("additionalProperties") or {}, name))
        return Simple(kind)


def _target(reference: Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _title(key: str) -> str:
    return key.title().replace("_", "")


def _union(types: list[Type]) -> Type:
    options = tuple(dict.fromkeys(o for type in types for o in (type.options if isinstance(type, OneOf) else [type])))
    return options[0] if len(options) == 1 else OneOf(options)
