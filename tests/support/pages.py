"""Makes a program of a page of the manual."""

import re
import shlex
import sys

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def program(text):
    """Return a page as one Python program. A command's comment `# exits 1` gives the status that it must have."""
    steps = []
    for language, code in BLOCK.findall(text):
        if language == "python":
            steps.append(code)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("opreg "):
                status = int(found[1]) if (found := re.search(r"# exits (\d)", line)) else 0
                command = [sys.executable, "-m", *shlex.split(line, comments=True)]
                steps.append(f"assert __import__('subprocess').call({command}) == {status}, {line!r}")
    return "\n".join(steps)
