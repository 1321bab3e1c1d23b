"""Input for git fast-import: 100,000 files in 5,000 folders, 20,000 commits and 1,000 tags."""

for commit in range(1, 20_001):
    print(f"commit refs/heads/main\nmark :{commit}\ncommitter a <a@lab.test> {1_600_000_000 + commit} +0000\ndata 2\nc")
    for file in range(100_000) if commit == 1 else [commit * 7 % 100_000]:
        print(f"M 644 inline d{file // 1000}/e{file // 20}/f{file}.c\ndata <<END\n{file} {commit}\nEND")
    if commit % 20 == 0:
        print(f"\nreset refs/tags/v{commit}\nfrom :{commit}\n")
