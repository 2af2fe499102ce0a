"""Lists all that the first crate exports, given rustdoc's JSON for it and the crates behind it.

Rustdoc's JSON does not follow a re-export into another crate, and the tools that read it do not
either. Here an item is known in every crate by its kind and the path of its definition.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rustdoc_syntax import Json, Syntax, prefixed, tagged

Identity = tuple[str, str]

STANDARD = ("core", "alloc", "std")
PROMISED_AUTO_TRAITS = ("Send", "Sync")
UNSTABLE_TRAITS = ("StructuralPartialEq", "TrivialClone")


class Crate:
    def __init__(self, file: str) -> None:
        self.json: Json = json.loads(Path(file).read_text())
        self.root: Json = self.item(self.json["root"])
        # A derive is missing from its own crate's paths.
        for number, item in self.json["index"].items():
            if "proc_macro" in item["inner"]:
                path = [self.root["name"], item["name"]]
                self.json["paths"][number] = {"path": path, "kind": "proc_derive"}

    def item(self, number: int) -> Json:
        return self.json["index"][str(number)]

    def identity(self, number: int) -> Identity:
        summary = self.json["paths"][str(number)]
        return "::".join(summary["path"]), summary["kind"]


class Api:
    def __init__(self, crates: list[Crate]) -> None:
        self.own = {crate.root["name"] for crate in crates}
        self.definitions = {
            crate.identity(item["id"]): (crate, item)
            for crate in crates
            for item in crate.json["index"].values()
            if item["crate_id"] == 0 and str(item["id"]) in crate.json["paths"]
        }
        self.exports: dict[Identity, list[str]] = defaultdict(list)
        self.mentioned: set[Identity] = set()
        self.export(crates[0], crates[0].root, crates[0].root["name"])
        for paths in self.exports.values():
            paths.sort(key=lambda path: ("::prelude::" in path, path.count("::"), path))
        self.blocks: dict[Identity, list[tuple[Crate, Json]]] = defaultdict(list)
        for crate in crates:
            for item in crate.json["index"].values():
                if (block := item["inner"].get("impl")) and (owner := self.owner(crate, block)):
                    self.blocks[owner].append((crate, block))

    def export(self, crate: Crate, module: Json, path: str) -> None:
        for item in map(crate.item, module["inner"]["module"]["items"]):
            use = item["inner"].get("use")
            if use and use["is_glob"]:
                self.export(crate, crate.item(use["id"]), path)
                continue
            identity = crate.identity((use or item)["id"])
            name = f"{path}::{(use or item)['name']}"
            self.exports[identity].append(name)
            if identity[1] == "module" and self.is_own(identity):
                self.export(*self.definitions[identity], name)

    def is_own(self, identity: Identity) -> bool:
        return identity[0].split("::")[0] in self.own

    def owner(self, crate: Crate, block: Json) -> Identity | None:
        """The item that an impl is listed under, if users can name both its type and its trait."""
        trait = block["trait"] and crate.identity(block["trait"]["id"])
        path = block["for"].get("resolved_path")
        parts = [path and crate.identity(path["id"]), trait]
        own = [part for part in parts if part and self.is_own(part)]
        name = trait and trait[0].split("::")[-1]
        if block["blanket_impl"] or name in UNSTABLE_TRAITS:
            return None
        if block["is_synthetic"] and name not in PROMISED_AUTO_TRAITS:
            return None
        if not own and trait:
            # As in `impl From<Text> for String`.
            given = (block["trait"]["args"] or {}).get("angle_bracketed", {}).get("args", [])
            paths = (argument.get("type", {}).get("resolved_path") for argument in given)
            own = [
                part for path in paths if path and self.is_own(part := crate.identity(path["id"]))
            ]
        return own[0] if own and all(part in self.exports for part in own) else None

    def name(self, identity: Identity) -> str:
        """Short for the standard library and for exports, and in full for all else."""
        path = identity[0].split("::")
        if path[0] in STANDARD:
            return f"std::{path[1]}::{path[-1]}" if path[-1] in ("Result", "Error") else path[-1]
        if not self.is_own(identity):
            return f"{path[0]}::{path[-1]}"
        if identity in self.exports:
            return self.exports[identity][0].split("::", 1)[1]
        self.mentioned.add(identity)
        return f"hidden::{path[-1]}"

    def syntax(self, crate: Crate) -> Syntax:
        return Syntax(lambda number: self.name(crate.identity(number)))

    def declaration(self, crate: Crate, item: Json, name: str) -> Iterator[str]:
        """The item's own line, and an indented one for each of its parts."""
        syntax, parts = self.syntax(crate), []
        kind, inner = tagged(item["inner"])
        match kind:
            case "function":
                line = syntax.function(name, inner)
            case "struct" | "enum" | "variant":
                shape, content = tagged(inner.get("kind", "plain"))
                content = inner if kind == "enum" else content or {}
                numbers = (
                    content
                    if shape == "tuple"
                    else content.get("fields", content.get("variants", []))
                )
                parts = [crate.item(number) for number in numbers if number is not None]
                closed = len(parts) < len(numbers) or (
                    shape != "tuple"
                    and any(content.get(f"has_stripped_{what}") for what in ("fields", "variants"))
                )
                generics = (
                    "" if kind == "variant" else syntax.parameters(inner) + syntax.where(inner)
                )
                line = f"{kind} {name}{generics}{' { .. }' * closed}"
            case "struct_field":
                line = f"field {name}: {syntax.type(inner)}"
            case "trait":
                parts = [crate.item(number) for number in inner["items"]]
                bounds = prefixed(": ", syntax.bounds(inner["bounds"]))
                line = f"trait {name}{syntax.parameters(inner)}{bounds}{syntax.where(inner)}"
                # Only a trait that users implement has to stay usable as `dyn`.
                line += " // dyn" * (inner["is_dyn_compatible"] and "hidden::" not in bounds)
            case "type_alias" | "assoc_type":
                bounds = prefixed(": ", syntax.bounds(inner.get("bounds", [])))
                line = f"type {name}{syntax.parameters(inner)}{bounds}"
                line += syntax.optional(" = ", inner["type"]) + syntax.where(inner)
            case "constant" | "assoc_const":
                line = f"const {name}: {syntax.type(inner['type'])}"
            case "proc_macro":
                line = f"{inner['kind']} {name}({', '.join(inner['helpers'])})"
            case "macro":
                line = f"macro {name} {' '.join(inner[inner.index('{') :].split())}"
            case "module":
                line = f"mod {name}"
            case _:
                raise ValueError(f"unknown kind of item: {kind} {name}")
        attributes = {tagged(attribute)[0] for attribute in item["attrs"]} & {
            "non_exhaustive",
            "must_use",
        }
        attributes |= {"deprecated"} if item["deprecation"] else set()
        yield line + "".join(f" #[{attribute}]" for attribute in sorted(attributes))
        for part in sorted(parts, key=lambda part: str(part["name"])):
            provided = part["inner"].get("function", {}).get("has_body", False)
            for line in self.declaration(crate, part, part["name"]):
                yield f"    {'provided ' * provided}{line}"

    def implementations(self, identity: Identity) -> Iterator[str]:
        members: dict[str, list[str]] = defaultdict(list)
        for crate, block in self.blocks[identity]:
            items = [crate.item(number) for number in block["items"]]
            # The methods of a trait's impl are those of the trait.
            items = [item for item in items if not block["trait"] or "assoc_type" in item["inner"]]
            if items or block["trait"]:
                members[self.syntax(crate).implementation(block)] += [
                    line for item in items for line in self.declaration(crate, item, item["name"])
                ]
        for header, lines in sorted(members.items()):
            yield f"    {header}"
            yield from (f"        {line}" for line in sorted(lines))

    def lines(self) -> Iterator[str]:
        for identity, (path, *others) in sorted(
            self.exports.items(), key=lambda each: (each[1][0], each[0])
        ):
            if self.is_own(identity):
                yield from self.declaration(*self.definitions[identity], path)
            else:
                yield f"{identity[1]} {path} = {self.name(identity)}"
            yield from (f"    also {other}" for other in others)
            yield from self.implementations(identity)
        yield "\n// Signatures mention these, but users cannot name them."
        hidden: dict[Identity, list[str]] = {}
        while new := self.mentioned - hidden.keys():
            for identity in new:
                name = self.name(identity)
                definition = self.definitions.get(identity)
                is_alias = identity[1] == "type_alias"
                lines = self.declaration(*definition, name) if definition and is_alias else None
                hidden[identity] = list(lines or [f"{identity[1]} {name}"])
        yield from sorted({line for lines in hidden.values() for line in lines})


if __name__ == "__main__":
    print("// The public API with every feature on. Do not edit: .ci/api writes it.\n")
    print("\n".join(Api([Crate(file) for file in sys.argv[1:]]).lines()))
