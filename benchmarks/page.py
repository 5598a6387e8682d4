"""Run the benchmarks, one at a time, and write their tables into docs/benchmarks.md. Name some to run only those."""

import re
import subprocess
import sys
from pathlib import Path

from common import machine

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"

for name in sys.argv[1:] or re.findall(r"<!-- (\w+) -->", PAGE.read_text(encoding="utf-8")):
    tables = subprocess.run([sys.executable, HERE / f"{name}.py"], check=True, stdout=subprocess.PIPE, text=True).stdout
    print(tables)
    if tables.startswith("|"):
        before, _, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
        after = rest[rest.index("<!-- /") :]
        PAGE.write_text(f"{before}<!-- {name} -->\n\n{tables}Measured on {machine()}.\n\n{after}", encoding="utf-8")
