"""Print the reviews in txt_sentoken/{pos,neg} as shuffled JSON Lines."""

import json
from pathlib import Path
from random import Random

paths = sorted(Path("txt_sentoken").glob("*/*.txt"))
if not paths:
    raise SystemExit("there are no reviews in txt_sentoken/; unpack review_polarity.tar.gz here")
Random(0).shuffle(paths)
for path in paths:
    text = path.read_text(encoding="utf-8", errors="replace")
    print(json.dumps({"id": path.stem, "text": text, "label": path.parent.name}))
