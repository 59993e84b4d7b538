"""Numbers and tokens as people read them, in templates and in the terminal."""

import regex

# Control characters can move the cursor, and direction overrides can reorder a verdict.
_UNSAFE = regex.compile(r"[^\P{Cc}\n\t]|[\p{Cs}\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text at the same length, with nothing that a terminal would act on."""
    return _UNSAFE.sub("\ufffd", text.replace("\r", " "))


def format_p(log10_p: float) -> str:
    """A p-value to two digits, also where it is too small for a float."""
    return f"{10**log10_p:.2g}" if log10_p > -300 else f"1e{log10_p:.0f}"


def format_odds(log10_p: float) -> str:
    """A p-value as "about once in 300 times"."""
    if log10_p > -9:
        return f"about once in {float(f'{10**-log10_p:.2g}'):,.0f} times"
    return "less than once in a billion times"


def format_chance(chance: float) -> str:
    """A probability as a percentage, which reads as zero only if it is."""
    return "<0.1%" if 0 < chance < 0.001 else f"{chance:.1%}"


def count(number: int, noun: str) -> str:
    """As in "1 sentence" and "1,200 tokens"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def visible_spaces(token: str) -> str:
    """A token with signs in place of its white space."""
    return token.replace(" ", "·").replace("\n", "↵").replace("\t", "⇥")
