"""Any text, in a form that pdflatex sets with no package. Different texts stay different."""

import itertools
import re
import unicodedata

from slopewise.present.numerals import printable

# Stands in for characters that the standard fonts lack. A document with better fonts defines it as #1 beforehand.
UNICODE_COMMAND = r"\unicodetext"
UNICODE_DEFINITION = rf"\providecommand{{{UNICODE_COMMAND}}}[2]{{\texttt{{[#2]}}}}"

_TEXT = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}",
    '"': r'\texttt{"}', "\N{NO-BREAK SPACE}": "~", "\N{NARROW NO-BREAK SPACE}": r"\,",
    "\N{THIN SPACE}": r"\thinspace{}",
}  # fmt: skip
_MATH = {
    "≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "≡": r"\equiv", "∼": r"\sim", "−": "-", "∞": r"\infty",
    "√": r"\surd", "∈": r"\in", "∂": r"\partial", "∑": r"\sum", "′": "'", "→": r"\rightarrow", "←": r"\leftarrow",
    "↑": r"\uparrow", "↓": r"\downarrow", "↔": r"\leftrightarrow", "⇒": r"\Rightarrow",
    "α": r"\alpha", "β": r"\beta", "γ": r"\gamma", "δ": r"\delta", "ε": r"\varepsilon", "ζ": r"\zeta", "η": r"\eta",
    "θ": r"\theta", "ι": r"\iota", "κ": r"\kappa", "λ": r"\lambda", "μ": r"\mu", "ν": r"\nu", "ξ": r"\xi", "π": r"\pi",
    "ρ": r"\rho", "σ": r"\sigma", "ς": r"\varsigma", "τ": r"\tau", "υ": r"\upsilon", "φ": r"\varphi", "χ": r"\chi",
    "ψ": r"\psi", "ω": r"\omega", "Γ": r"\Gamma", "Δ": r"\Delta", "Θ": r"\Theta", "Λ": r"\Lambda", "Ξ": r"\Xi",
    "Π": r"\Pi", "Σ": r"\Sigma", "Φ": r"\Phi", "Ψ": r"\Psi", "Ω": r"\Omega",
}  # fmt: skip
_MATH |= {mark: f"{{}}^{digit}" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
_MATH |= {mark: f"{{}}_{digit}" for digit, mark in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_KNOWN_TO_LATEX = "ßæÆœŒøØłŁı¡¿–—‘’“”…•·°±×÷µ€£¥¢§¶©®™†‡‰¼½¾ªº"
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0326": "textcommabelow",
    "\u0327": "c",
}  # fmt: skip


def _character(mark: str) -> str | None:
    if mark in _TEXT:
        return _TEXT[mark]
    if mark in _MATH:
        return f"${_MATH[mark]}$"
    if mark.isascii() or mark in _KNOWN_TO_LATEX:
        return mark
    letter, *accents = list(unicodedata.normalize("NFD", mark))
    is_usual_form = unicodedata.is_normalized("NFC", mark)  # the angstrom sign is not, and would pass for Å
    if is_usual_form and letter.isascii() and len(accents) == 1 and accents[0] in _ACCENTS:
        is_dotless = letter in "ij" and unicodedata.combining(accents[0]) == 230  # the accent goes above
        base = f"\\{letter}" if is_dotless else letter
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return None


def latex_text(text: str) -> str:
    parts = []
    for is_lacking, run in itertools.groupby(printable(text), lambda mark: _character(mark) is None):
        marks = "".join(run)
        if is_lacking:
            numbers = " ".join(f"U+{ord(mark):04X}" for mark in marks)
            parts.append(f"{UNICODE_COMMAND}{{{marks}}}{{{numbers}}}")
        else:
            parts += [_character(mark) or "" for mark in marks]
    return re.sub(r"([-'])(?=\1)", r"\1{}", "".join(parts))  # TeX would join them into a dash or a quotation mark
