"""`ptopass tasks`: report, and add, the edges that a task graph lacks."""

import gc
import json
import sys
from argparse import Namespace
from pathlib import Path

from ptopass.cli.arguments import Parser
from ptopass.cli.failure import CommandError
from ptopass.cli.files import STANDARD_STREAM, name_of, refuse_to_overwrite, write_pieces, write_report
from ptopass.tasks.audit import DEFAULT_MAX_PAIRS, audit
from ptopass.tasks.dump import read_dump
from ptopass.tasks.report import AuditReport

_EPILOG = """\
examples:
  ptopass tasks dfx_outputs/deps.json
  ptopass tasks deps.json -o fixed.json

The exit status is 1 if the input lacks an edge, even with -o."""


def main(argv: list[str]) -> int:
    parser = Parser(
        "ptopass tasks", description="Find conflicting accesses that a task graph does not order.", epilog=_EPILOG
    )
    parser.add_argument("input", metavar="deps.json", help="a dump of the simpler runtime, or - for standard input")
    parser.add_argument("-o", dest="output", metavar="FILE", help="write the graph with the missing edges added")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="of the report (default: text)")
    parser.add_argument("--all", action="store_true", help="list every pair and edge, however many")
    parser.add_argument("--strict", action="store_true", help="also order manual scopes and no-dep arguments")
    parser.add_argument("--names", metavar="FILE", help="kernel names (default: the newest name_map*.json beside it)")
    args = parser.parse(argv)
    # A large dump becomes millions of objects and no cycles, so a collection would only walk them.
    gc.disable()
    try:
        return _check(args)
    finally:
        gc.enable()


def _check(args: Namespace) -> int:
    name_map = args.names or _name_map_beside(args.input)
    for source in filter(None, (args.input, name_map)) if args.output is not None else ():
        refuse_to_overwrite(source, args.output)
    names = (_read_names if args.names else _optional_names)(name_map) if name_map else {}
    dump = read_dump(_read(args.input), name_of(args.input))
    findings = audit(dump, strict=args.strict, max_pairs=None if args.all else DEFAULT_MAX_PAIRS)
    report = AuditReport(dump, findings, names)
    text = report.as_json() if args.format == "json" else report.as_text(name_of(args.input), everything=args.all)
    if args.output is not None:
        write_pieces(args.output, map(str.encode, dump.with_edges(findings.missing_edges)))
    write_report(args.output, text)
    return int(bool(findings.missing_edges))


def _read(path: str) -> str:
    """Unlike a kernel, a dump is copied to the output, so no byte may be replaced, and it may be very large."""
    piped = path == STANDARD_STREAM
    try:
        with open(0 if piped else path, encoding="utf-8-sig", closefd=not piped) as file:
            return file.read()
    except OSError as error:
        raise CommandError(f"cannot read {name_of(path)}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise CommandError(f"byte {error.start} is not UTF-8 text", name_of(path)) from error


def _read_names(path: str) -> dict[str, str]:
    try:
        names = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise CommandError(f"not a name map: {error}", path) from error
    if isinstance(names, dict):
        names = names.get("callable_id_to_name", names)
    if not isinstance(names, dict):
        raise CommandError("not a name map: expected an object from kernel id to name", path)
    return {kernel: name for kernel, name in names.items() if isinstance(name, str)}


def _name_map_beside(path: str) -> str | None:
    maps = (
        [] if path == STANDARD_STREAM else [file for file in Path(path).parent.glob("name_map*.json") if file.is_file()]
    )
    return str(max(maps, key=lambda file: (file.stat().st_mtime, file.name))) if maps else None


def _optional_names(path: str) -> dict[str, str]:
    try:
        return _read_names(path)
    except CommandError as error:
        # Nobody asked for this file, and the verdict does not depend on it.
        print(str(error).replace(": error: ", ": warning: ", 1), file=sys.stderr)
        return {}
