"""A FIFO between a random kernel and a plain peer on the other core."""

from collections.abc import Iterator
from contextlib import contextmanager

from generator import Generator
from tiles import DrawnTile, Form

from ptopass.target import Arch, Core, Space

RING_ADDRESS = {Space.VEC: 144 * 1024, Space.MAT: 448 * 1024}
_SLOTS = 2
_END = {Core.CUBE: "aic", Core.VECTOR: "aiv"}
_PEER = """
  func.func @peer(%b: !pto.ptr<{element}>, %n: index) attributes {{pto.kernel_kind = #pto.kernel_kind<{core}>}} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %at = arith.constant 0 : i64
    {0}
    {1}
    scf.for %i = %c0 to %n step %c1 {{
      %tile = {2}
      {3} {{split = 0}}
    }}
    return
  }}"""


class DrawnFifo:
    """It carries tiles of the form that the kernel sees, one way."""

    def __init__(self, generator: Generator, form: Form, pops: bool) -> None:
        self.generator, self.form, self.pops = generator, form, pops
        core, end = generator.core, _END[generator.core]
        peer = Core.CUBE if core is Core.VECTOR else Core.VECTOR
        self.other, self.to_vector = _END[peer], pops == (core is Core.VECTOR)
        for line in self._opening(core, pops, "peer"):
            generator.out.line(line)
        space = Space.VEC if peer is Core.VECTOR else Space.ACC if pops else Space.MAT
        is_plain = space is Space.VEC and (self.to_vector or generator.arch is Arch.A3)
        type = form._replace(space=space, layout="ND" if is_plain else "NZ").type()
        if pops:
            work = f"pto.alloc_tile{' addr = %at' * generator.placed} : {type}", f"pto.tpush_to_{end}(%tile : {type})"
        else:
            work = f"pto.tpop_from_{end} {{split = 0}} -> {type}", f"pto.tfree_from_{end}"
        text = _PEER.format(*self._opening(peer, not pops, "kernel"), *work, element=generator.element, core=peer)
        generator.functions[text] = None

    def _opening(self, core: Core, pops: bool, peer: str) -> Iterator[str]:
        generator, size, space = self.generator, self.form.size, Space.VEC if self.to_vector else Space.MAT
        if pops:
            place = f"auto = false, base = {RING_ADDRESS[space]}" if generator.placed else "auto = true"
            fields = f"size = {_SLOTS * size}, location = #pto.address_space<{space}>, {place}"
            yield f'%fifo = pto.reserve_buffer {{name = "ring", {fields}}} -> i32'
        else:
            yield f'%fifo = pto.import_reserved_buffer {{name = "ring", peer_func = @{peer}}} -> i32'
        buffers = f"{'c2v' if self.to_vector else 'v2c'}_consumer_buf = %fifo : i32"
        if generator.arch is Arch.A3:
            buffers = f"gm_slot_buffer = %b : !pto.ptr<{generator.element}>, {buffers}"
        fields = f"dir_mask = {1 if self.to_vector else 2}, slot_size = {size}, slot_num = {_SLOTS}"
        yield f"pto.{_END[core]}_initialize_pipe {{{fields}}} ({buffers})"

    def push(self, tile: DrawnTile) -> None:
        self.generator.out.line(f"pto.tpush_to_{self.other}({tile.name} : {tile.type}) {{split = 0}}")

    @contextmanager
    def popped(self) -> Iterator[DrawnTile]:
        out, form = self.generator.out, self.form
        name = out.define("popped", f"pto.tpop_from_{self.other} {{split = 0}} -> {form.type()}")
        yield DrawnTile(name, form.type(), form, ((-2, -1),), name, form.rows, form.cols)
        out.line(f"pto.tfree_from_{self.other} {{split = 0}}")
