"""Compile LaTeX fragments as a paper's author would."""

import shutil
import subprocess

import pytest

DOCUMENT = r"""\documentclass[twocolumn,a4paper]{article}
\usepackage{booktabs}
\begin{document}
Text.
\input{fragment}
\end{document}
"""


def compile_latex(fragment, directory):
    """Return the log of `fragment` in a two-column article. Fail on an error, or if a table does not fit."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH (Debian: texlive-latex-recommended)")
    (directory / "fragment.tex").write_text(fragment, encoding="utf-8")
    (directory / "paper.tex").write_text(DOCUMENT)
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, timeout=120)
    log = (directory / "paper.log").read_text(errors="replace")
    assert process.returncode == 0, log[-2000:]
    for problem in ("Overfull", "Float too large", "Missing character"):
        assert problem not in log, log[log.index(problem) :][:500]
    return log
