"""Builds xDSL ops from the parse tree."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lark import Tree
from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr, SymbolRefAttr, i1
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import ARCH, INDEX, OPS, Position, name_of, set_name
from ptopass.dialects.pto.queries import ARCH_NAMES, MAX_NESTING
from ptopass.dialects.xdsl_internals import append
from ptopass.syntax.literals import Literals
from ptopass.syntax.names import NameTable
from ptopass.syntax.plain import PlainOps
from ptopass.syntax.source import Source
from ptopass.syntax.standard import Expansion, predicate
from ptopass.target import Arch

_RESULT = re.compile(r"%([\w$.-]+)(?::(\d{1,6}))?")
_ONE_RESULT = re.compile(r"(%[\w$.-]+)\s*=")
Argument = tuple[Any, Attribute]
"""The token that names a block's argument, and its type."""


class Reader:
    def __init__(self, source: Source, arch: Arch | None) -> None:
        self.source, self.literals = source, Literals(source)
        self.arch_is_chosen = arch is not None
        self.literals.choose(arch or Arch.A3)
        self.names = NameTable(source)
        self.plain_ops = PlainOps(self.names, self.literals)

    def file(self, tree: Any) -> ModuleOp:
        for alias in tree.children:
            if alias.data == "alias":
                self.literals.define_alias(*alias.children)
        block = Block()
        for op in tree.children:
            if op.data == "op":
                self.op(op, block)
        if isinstance(only := block.first_op, ModuleOp) and only is block.last_op:
            block.detach_op(only)
            return only
        module = ModuleOp(Region(block))
        module.location = self.position(0)
        return module

    def position(self, offset: int, loc: str = "") -> Any:
        return Position(self.source.locate, offset, loc)

    def op(self, tree: Any, block: Block) -> None:
        results, body, loc = tree.children
        offset, loc = (results or body.children[0]).offset, loc.text if loc else ""
        try:
            op = _READERS[body.data](self, *body.children)
            if type(op) is Expansion:
                return self.splice(op, results, self.position(offset, loc), block)
            op.location = self.position(offset, loc)
            if results:
                self.name_results(op, results)
        except CompileError as error:
            if loc and error.location and not error.location.origin and body.data in ("plain", "generic"):
                origin = self.source.locate(offset, loc).origin
                raise CompileError(error.message, replace(error.location, origin=origin), error.notes) from None
            raise
        append(block, op)

    def splice(self, expansion: Expansion, results: Any, position: Any, block: Block) -> None:
        for op in expansion.ops:
            op.location = op.location if isinstance(op.location, Position) else position
            append(block, op)
        names = {value: name for value in expansion.results if (name := name_of(value))}
        if results:
            self.name_results(expansion, results)
        for value, name in names.items():
            set_name(value, name)

    def name_results(self, op: Operation | Expansion, token: Any) -> None:
        if len(op.results) == 1 and (only := _ONE_RESULT.fullmatch(token.text)):
            (result,) = op.results
            self.names.define(only[1], result, token.offset)
            set_name(result, only[1][1:])
            return
        groups = [(name, int(count or 1)) for name, count in _RESULT.findall(token.text)]
        if (named := sum(count for _, count in groups)) != len(op.results):
            raise self.source.error(token.offset, f"{op.name} has {len(op.results)} results here, not {named}")
        results = iter(op.results)
        for name, count in groups:
            for index, result in zip(range(count), results, strict=False):
                self.names.define(f"%{name}#{index}" if index else f"%{name}", result, token.offset)
                set_name(result, name if count == 1 else f"{name}_{index}")

    def uses(self, *tokens: Any) -> list[SSAValue]:
        return [self.names.use(token.text, token.offset) for token in tokens]

    def region(
        self, tree: Any, arguments: Sequence[Argument] = (), terminator: type[Operation] | None = None
    ) -> Region:
        """`terminator` is the op that ends the region where the text leaves it out."""
        outer_names, outer_blocks = len(self.names.values), self.names.blocks
        items = tree.children if tree else []
        labels = [item.children[0] for item in items if item.data == "label"]
        self.names.blocks = {label.text: Block() for label in labels}
        if len(self.names.blocks) != len(labels):
            raise self.source.error(labels[-1].offset, "two blocks of this region have the same label")
        blocks = [] if items and items[0].data == "label" and not arguments else [self.block(Block(), arguments)]
        for item in items:
            if item.data == "op":
                self.op(item, blocks[-1])
            else:
                label, parameters = item.children
                blocks.append(self.block(self.names.blocks[label.text], self.arguments(parameters, label)))
        if terminator and len(blocks) == 1 and not isinstance(blocks[-1].last_op, terminator):
            blocks[-1].add_op(terminator.create())
        while len(self.names.values) > outer_names:
            self.names.values.popitem()
        self.names.blocks = outer_blocks
        return Region(blocks)

    def block(self, block: Block, arguments: Sequence[Argument]) -> Block:
        for index, (token, type) in enumerate(arguments):
            argument = block.insert_arg(type, index)
            self.names.define(token.text, argument, token.offset)
            set_name(argument, token.text[1:].replace("#", "_"))
        return block

    def arguments(self, parameters: Any, at: Any) -> list[Argument]:
        names = [parameter.children[0] for parameter in parameters.children] if parameters else []
        if None in names:
            raise self.source.error(at.offset, "each argument needs a name, as in (%x: i32)")
        return list(zip(names, self.literals.types(parameters), strict=True))

    def bound(self, bindings: Any, types: list[Attribute], at: Any) -> tuple[list[Argument], list[SSAValue]]:
        """The arguments and first values of `(%argument = %first, ...)`."""
        pairs = [binding.children for binding in bindings.children] if bindings else []
        if len(pairs) != len(types):
            raise self.source.error(at.offset, f"the loop carries {len(pairs)} values but has {len(types)} types")
        return [(name, type) for (name, _), type in zip(pairs, types, strict=True)], self.uses(*(v for _, v in pairs))

    def choose_arch(self, attributes: dict[str, Attribute]) -> None:
        name = attributes.get(ARCH)
        if not self.arch_is_chosen and isinstance(name, StringAttr) and name.data.lower() in ARCH_NAMES:
            self.arch_is_chosen = True
            self.literals.choose(ARCH_NAMES[name.data.lower()])

    def symbol(self, token: Any) -> StringAttr:
        symbol = self.literals.literal(token.text, token.offset)
        assert isinstance(symbol, SymbolRefAttr)
        return symbol.root_reference

    def module(self, keyword: Any, symbol: Any, dictionary: Any, region: Any) -> Operation:
        attributes = self.literals.dictionary(dictionary)
        self.choose_arch(attributes)
        properties = {"sym_name": self.symbol(symbol)} if symbol else {}
        return ModuleOp.create(attributes=attributes, properties=properties, regions=[self.region(region)])

    def function(
        self, keyword: Any, visibility: Any, symbol: Any, parameters: Any, results: Any, dictionary: Any, body: Any
    ) -> Operation:
        type = FunctionType.from_lists(self.literals.types(parameters), self.literals.types(results))
        properties: dict[str, Attribute] = {"sym_name": self.symbol(symbol), "function_type": type}
        if visibility:
            if visibility.text not in ("private", "public", "nested"):
                raise self.source.error(visibility.offset, "expected 'private', 'public' or the function's @name")
            properties["sym_visibility"] = StringAttr(visibility.text)
        if any(dictionaries := [parameter.children[2] for parameter in parameters.children]):
            properties["arg_attrs"] = ArrayAttr(
                [self.literals.attribute(each or Tree("dictionary", [])) for each in dictionaries]
            )
        region = self.region(body, self.arguments(parameters, symbol)) if body else Region()
        return func.FuncOp.create(
            properties=properties, attributes=self.literals.dictionary(dictionary), regions=[region]
        )

    def for_loop(self, keyword: Any, counter: Any, *rest: Any) -> Operation:
        *bounds, bindings, results, counter_type, body, dictionary = rest
        types = self.literals.types(results)
        arguments, first = self.bound(bindings, types, keyword)
        type = self.literals.type(counter_type.text, counter_type.offset) if counter_type else INDEX
        return scf.ForOp.create(
            operands=[*self.uses(*bounds), *first],
            result_types=types,
            attributes=self.literals.dictionary(dictionary),
            regions=[self.region(body, [(counter, type), *arguments], scf.YieldOp)],
        )

    def branch(
        self, keyword: Any, condition: Any, results: Any, then: Any, otherwise: Any, dictionary: Any
    ) -> Operation:
        return scf.IfOp.create(
            operands=self.uses(condition),
            result_types=self.literals.types(results),
            attributes=self.literals.dictionary(dictionary),
            regions=[self.region(arm, terminator=scf.YieldOp) for arm in (then, otherwise)],
        )

    def while_loop(self, keyword: Any, bindings: Any, type: Any, before: Any, after: Any, dictionary: Any) -> Operation:
        inputs, outputs = map(self.literals.types, type.children)
        arguments, first = self.bound(bindings, inputs, keyword)
        return scf.WhileOp.create(
            operands=first,
            result_types=outputs,
            attributes=self.literals.dictionary(dictionary),
            regions=[self.region(before, arguments), self.region(after)],
        )

    def section(self, keyword: Any, body: Any, dictionary: Any) -> Operation:
        return OPS[keyword.text].create(attributes=self.literals.dictionary(dictionary), regions=[self.region(body)])

    def scope(self, keyword: Any, results: Any, body: Any, dictionary: Any) -> Operation | Expansion:
        return self.inlined(keyword, self.region(body, terminator=scf.YieldOp), self.literals.types(results))

    def inlined(self, keyword: Any, region: Region, types: list[Attribute]) -> Operation | Expansion:
        """An `scf.execute_region` runs once, so its ops take its place. One that branches is left to `legalise`."""
        if region.blocks[0].args:
            raise self.source.error(keyword.offset, "the first block of scf.execute_region takes no arguments")
        if len(region.blocks) > 1:
            return scf.ExecuteRegionOp.create(result_types=types, regions=[region])
        *ops, last = [region.block.detach_op(op) for op in region.block.ops]
        yielded = list(last.operands)
        if [value.type for value in yielded] != types:
            raise self.source.error(keyword.offset, "scf.execute_region must yield values of the types that it gives")
        last.erase()
        return Expansion("scf.execute_region", ops, yielded)

    def switch(self, keyword: Any, selector: Any, dictionary: Any, results: Any, *cases: Any) -> Operation | Expansion:
        """A chain of branches."""
        if len(cases) > MAX_NESTING:
            raise self.source.error(keyword.offset, f"scf.index_switch may have at most {MAX_NESTING // 2 - 1} cases")
        (chosen,), types = self.uses(selector), self.literals.types(results)
        *arms, rest = (self.region(arm, terminator=scf.YieldOp) for arm in (*cases[1::2], cases[-1]))
        if not arms:
            return self.inlined(keyword, rest, types)
        ops: list[Operation] = []
        for token, arm in reversed(list(zip(cases[::2], arms, strict=False))):
            if ops:
                rest = Region(Block([*ops, scf.YieldOp(*ops[-1].results)]))
            value = self.literals.number(token.text, INDEX, token.offset)
            number = arith.ConstantOp.create(result_types=[INDEX], properties={"value": value})
            equal = {"predicate": predicate("arith.cmpi", "eq")}
            test = arith.CmpiOp.create(operands=[chosen, number.result], result_types=[i1], properties=equal)
            ops = [number, test, scf.IfOp(test.result, types, arm, rest)]
        return Expansion(keyword.text, ops, ops[-1].results)

    def generic(
        self, name: Any, values: Any, properties: Any, regions: Any, dictionary: Any, type: Any
    ) -> Operation | Expansion:
        op_name, operands = name.text[1:-1], self.uses(*values.children)
        attributes = self.literals.dictionary(properties) | self.literals.dictionary(dictionary)
        inputs, outputs = map(self.literals.types, type.children)
        if len(inputs) != len(operands):
            raise self.source.error(name.offset, f"{op_name} has {len(operands)} operands but {len(inputs)} types")
        for token, operand, written in zip(values.children, operands, inputs, strict=True):
            self.plain_ops.check_type(token.text, operand, written, token.offset)
        if op_name == "builtin.module":
            self.choose_arch(attributes)
        terminator = scf.YieldOp if op_name in ("scf.if", "scf.execute_region") else None
        bodiless = op_name == "func.func" and regions and not regions.children[0].children
        bodies = (
            [Region()] if bodiless else [self.region(r, (), terminator) for r in regions.children] if regions else []
        )
        if op_name == "scf.execute_region" and len(bodies) == 1:
            return self.inlined(name, bodies[0], outputs)
        return self.plain_ops.generic(op_name, operands, outputs, attributes, bodies, name.offset)

    def plain(self, name: Any, *parts: Any) -> Operation | Expansion:
        return self.plain_ops.custom(name, parts)


_READERS: dict[str, Any] = {
    kind: getattr(Reader, kind)
    for kind in (
        "plain",
        "generic",
        "module",
        "function",
        "for_loop",
        "branch",
        "while_loop",
        "section",
        "scope",
        "switch",
    )
}
