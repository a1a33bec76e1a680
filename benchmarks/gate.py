"""How often the gate passes a worse model and a better one: python -m benchmarks.gate [TRIES]"""

import sys

from tests.support.gate import CASES, outcomes

from clickprior.cli import console

SIZES, RATES = (200, 2000, 20_000, 200_000), (0.002, 0.02)


def main() -> None:
    tries, table = int(sys.argv[1]) if sys.argv[1:] else 200, []
    for rate in RATES:
        for rows in SIZES:
            found = [outcomes(case, rows, rate, tries, seed=1) for case in CASES]
            shares = [" / ".join(f"{own[name] / tries:.0%}" for name in ("passes", "waits")) for own in found]
            table.append([f"{rate:.1%}", f"{rows:,}", *shares])
    console.table(["Click rate", "Rows", *CASES], table)
    console.say("Each cell has the shares of the tries in which the candidate passed, and in which the gate waited.")


if __name__ == "__main__":
    main()
