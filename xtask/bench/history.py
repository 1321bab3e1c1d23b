"""Input for git fast-import: N files, 20 to a folder, with N/5 commits and N/100 tags."""

import sys

FILES = int(sys.argv[1])

for commit in range(1, FILES // 5 + 1):
    print(f"commit refs/heads/main\nmark :{commit}\ncommitter a <a@lab.test> {1_600_000_000 + commit} +0000\ndata 2\nc")
    for file in range(FILES) if commit == 1 else [commit * 7 % FILES]:
        print(f"M 644 inline d{file // 1000}/e{file // 20}/f{file}.c\ndata <<END\n{file} {commit}\nEND")
    if commit % 20 == 0:
        print(f"\nreset refs/tags/v{commit}\nfrom :{commit}\n")
