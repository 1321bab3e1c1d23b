"""Run in the origin's folder: publishes N packages to npm, each of ten files."""

import io
import json
import random
import sys
import tarfile
from pathlib import Path

random.seed(1)
registry = Path("registry.npmjs.org")
registry.mkdir(exist_ok=True)
for number in range(int(sys.argv[1])):
    name = f"part-{number}"
    manifest = {"name": name, "version": "1.0.0"}
    files = {f"{index}.js": f"// {random.randbytes(random.randrange(8000)).hex()}" for index in range(9)}
    with tarfile.open(registry / f"{name}.tgz", "w:gz", compresslevel=1) as package:
        for path, text in {**files, "package.json": json.dumps(manifest)}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            package.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"https://{registry}/{name}.tgz"}}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (registry / f"{name}.json").write_text(json.dumps(listing))
