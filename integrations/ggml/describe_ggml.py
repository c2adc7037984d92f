"""Write a header with the version and the commit that a build of this ggml folder will report."""

import re
import subprocess
import sys
from pathlib import Path


def version_of(folder: Path) -> str:
    text = (folder / "CMakeLists.txt").read_text()
    parts = re.findall(r"set\(GGML_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)", text)
    if len(parts) != 3:
        sys.exit(f"{folder}/CMakeLists.txt states no version, so this ggml is too old")
    return ".".join(parts)


def commit_of(folder: Path) -> str:
    """Empty unless git tracks the folder: an archive may lie inside some other repository."""
    git = ["git", "-C", str(folder)]
    try:
        tracked = [*git, "ls-files", "--error-unmatch", "CMakeLists.txt"]
        subprocess.run(tracked, check=True, capture_output=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def main() -> None:
    folder, header = map(Path, sys.argv[1:])
    text = (
        f'#define SOURCE_VERSION "{version_of(folder)}"\n'
        f'#define SOURCE_COMMIT "{commit_of(folder)}"\n'
    )
    if not header.exists() or header.read_text() != text:
        header.write_text(text)


if __name__ == "__main__":
    main()
