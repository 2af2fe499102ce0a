"""Turns the types and signatures in rustdoc's JSON back into Rust."""

from collections.abc import Callable, Iterable
from typing import Any

Json = Any


def tagged(value: Json) -> tuple[str, Json]:
    """The variant and the content of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


def prefixed(prefix: str, text: str) -> str:
    return prefix + text if text else ""


class Syntax:
    """Writes for one crate. `name` gives the path of an item by its id in that crate."""

    def __init__(self, name: Callable[[int], str]) -> None:
        self.name = name

    def type(self, value: Json) -> str:
        match tagged(value):
            case "resolved_path", path:
                return self.path(path)
            case (("generic" | "primitive"), name):
                return str(name)
            case "tuple", [only]:
                return f"({self.type(only)},)"
            case "tuple", items:
                return f"({', '.join(map(self.type, items))})"
            case "slice", item:
                return f"[{self.type(item)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "borrowed_ref", to:
                lifetime = f"{to['lifetime']} " if to["lifetime"] else ""
                return f"&{lifetime}{'mut ' * to['is_mutable']}{self.type(to['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dynamic:
                traits = [
                    self.binder(each) + self.path(each["trait"]) for each in dynamic["traits"]
                ]
                return "dyn " + " + ".join(filter(None, [*traits, dynamic["lifetime"]]))
            case "function_pointer", pointer:
                inputs = [kind for _, kind in pointer["sig"]["inputs"]]
                return f"{self.binder(pointer)}fn{self.call(inputs, pointer['sig']['output'])}"
            case "qualified_path", path:
                base = self.type(path["self_type"])
                if path["trait"] and path["trait"]["path"]:
                    base = f"<{base} as {self.path(path['trait'])}>"
                return f"{base}::{path['name']}{self.arguments(path['args'])}"
        raise ValueError(f"unknown kind of type: {value}")

    def path(self, path: Json) -> str:
        return self.name(path["id"]) + self.arguments(path["args"])

    def call(self, inputs: list[Json], output: Json) -> str:
        return f"({', '.join(map(self.type, inputs))})" + self.optional(" -> ", output)

    def optional(self, prefix: str, kind: Json) -> str:
        return prefix + self.type(kind) if kind else ""

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        kind, content = tagged(arguments)
        if kind == "parenthesized":
            return self.call(content["inputs"], content["output"])
        given = map(self.argument, content["args"])
        return angled([*given, *map(self.constraint, content["constraints"])])

    def argument(self, argument: Json) -> str:
        kind, content = tagged(argument)
        if kind == "type":
            return self.type(content)
        return str(content if kind == "lifetime" else content["expr"])

    def constraint(self, constraint: Json) -> str:
        name: str = constraint["name"] + self.arguments(constraint["args"])
        kind, content = tagged(constraint["binding"])
        if kind == "equality":
            return f"{name} = {self.type(content['type'])}"
        return f"{name}: {self.bounds(content)}"

    def binder(self, owner: Json) -> str:
        names = angled(parameter["name"] for parameter in owner["generic_params"])
        return f"for{names} " if names else ""

    def bound(self, bound: Json) -> str:
        kind, content = tagged(bound)
        if kind == "outlives":
            return str(content)
        if kind == "use":
            return f"use<{', '.join(tagged(captured)[1] for captured in content)}>"
        maybe = "?" * (content["modifier"] == "maybe")
        return self.binder(content) + maybe + self.path(content["trait"])

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(map(self.bound, bounds))

    def parameter(self, parameter: Json) -> str:
        name: str = parameter["name"]
        kind, content = tagged(parameter["kind"])
        if kind == "lifetime":
            return name + prefixed(": ", " + ".join(content["outlives"]))
        if kind == "const":
            return f"const {name}: {self.type(content['type'])}"
        if content["is_synthetic"]:
            return ""
        bounds = prefixed(": ", self.bounds(content["bounds"]))
        return name + bounds + self.optional(" = ", content["default"])

    def parameters(self, owner: Json) -> str:
        return angled(filter(None, map(self.parameter, owner["generics"]["params"])))

    def predicate(self, predicate: Json) -> str:
        kind, content = tagged(predicate)
        if kind == "lifetime_predicate":
            return f"{content['lifetime']}: {' + '.join(content['outlives'])}"
        bounded = self.binder(content) + self.type(content["type"])
        return f"{bounded}: {self.bounds(content['bounds'])}"

    def where(self, owner: Json) -> str:
        predicates = map(self.predicate, owner["generics"]["where_predicates"])
        return prefixed(" where ", ", ".join(sorted(predicates)))

    def function(self, name: str, function: Json) -> str:
        """The names of parameters are left out, since no caller depends on them."""
        qualifiers = [
            word for word in ("const", "async", "unsafe") if function["header"][f"is_{word}"]
        ]
        inputs = [
            "self: " * (parameter == "self") + self.type(kind)
            for parameter, kind in function["sig"]["inputs"]
        ]
        signature = f"({', '.join(inputs)})" + self.optional(" -> ", function["sig"]["output"])
        declaration = " ".join([*qualifiers, "fn", name]) + self.parameters(function)
        return declaration + signature + self.where(function)

    def implementation(self, block: Json) -> str:
        trait = (
            f"{'!' * block['is_negative']}{self.path(block['trait'])} for "
            if block["trait"]
            else ""
        )
        return f"impl{self.parameters(block)} {trait}{self.type(block['for'])}{self.where(block)}"
