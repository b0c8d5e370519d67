"""Searches the block sizes of the toy frontend's matmul for the fewest modelled cycles, and checks the winner."""

from itertools import product

from toy_frontend import matmul

import ptopass

SHAPE = {"m": 256, "n": 256, "k": 512}


def main() -> None:
    estimates = {}
    for sizes in product((64, 128, 256), (64, 128), (64, 128)):
        try:
            estimates[sizes] = ptopass.estimate(matmul(*sizes).module, SHAPE)
        except ptopass.CompileError as error:  # The tiles do not fit.
            print(f"{sizes}: {error.message}")
    ranked = sorted(estimates, key=lambda sizes: (estimates[sizes].busy.cycles, estimates[sizes].alone.cycles))
    for sizes in ranked:
        print(f"{sizes}: {estimates[sizes].alone.cycles:,.0f} cycles alone, {estimates[sizes].busy.cycles:,.0f} busy")
    print(f"best: {ranked[0]}\n{estimates[ranked[0]].busy}")
    print("findings:", ptopass.check(matmul(*ranked[0]).module, SHAPE).findings)


if __name__ == "__main__":
    main()
