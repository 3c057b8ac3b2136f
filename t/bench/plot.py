"""Draws time against ranks as SVG, with both axes logarithmic."""

from __future__ import annotations

import math
from html import escape

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 540, 44, 366
COLOURS = "#0072b2", "#777777", "#d55e00", "#e69f00", "#009e73"  # safe for colour-blind readers
LINE_HEIGHT = 16


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    where = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {where} fill="{colour}">{escape(words)}</text>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="#ddd"/>'


def svg(title: str, curves: dict[str, dict[int, float]]) -> str:
    """`curves` holds, for each name, the seconds taken at each number of ranks."""
    counts = sorted({ranks for curve in curves.values() for ranks in curve})
    exponents = [math.log10(time) for curve in curves.values() for time in curve.values()]
    low, high = math.floor(min(exponents)), math.floor(max(exponents)) + 1

    def x(ranks: int) -> float:
        share = math.log(ranks / counts[0]) / math.log(counts[-1] / counts[0])
        return LEFT + share * (RIGHT - LEFT)

    def y(seconds: float) -> float:
        return BOTTOM - (math.log10(seconds) - low) / (high - low) * (BOTTOM - TOP)

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 24, title, "start")]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 42, "ranks"))
    for ranks in counts:
        parts += [rule(x(ranks), TOP, x(ranks), BOTTOM), text(x(ranks), BOTTOM + 20, f"{ranks:,}")]
    for seconds in (10.0**exponent for exponent in range(low, high + 1)):
        label = f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1e3:g} ms"
        parts.append(rule(LEFT, y(seconds), RIGHT, y(seconds)))
        parts.append(text(LEFT - 8, y(seconds) + 4, label, "end"))

    # The key lists the slowest first, as the curves lie.
    slowest_first = sorted(curves, key=lambda name: -curves[name][counts[0]])
    for (name, curve), colour in zip(curves.items(), COLOURS):
        points = [(f"{x(ranks):.1f}", f"{y(time):.1f}") for ranks, time in sorted(curve.items())]
        path = " ".join(map(",".join, points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{cx}" cy="{cy}" r="3" fill="{colour}"/>' for cx, cy in points]
        height = TOP + LINE_HEIGHT * (1 + slowest_first.index(name))
        parts.append(text(RIGHT + 16, height, f"\N{BLACK CIRCLE} {name}", "start", colour))

    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
