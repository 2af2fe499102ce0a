"""Draws the table that `nexmark.py` prints, from standard input, as SVG on standard output."""

import math
import sys

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 760, 280, 44, 36, 250
MARKS = [1, 3, 10, 30, 100]


def height_of(ratio: float) -> float:
    share = math.log(max(ratio, MARKS[0])) / math.log(MARKS[-1])
    return round(BOTTOM - share * (BOTTOM - TOP), 1)


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'


def main() -> None:
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in sys.stdin]
    bars = [(row[0], float(row[-1])) for row in rows if row and row[0][0] == "q" and row[-1]]
    title = "Nexmark: how many times as fast as Flink, on a logarithmic scale"
    parts = [f"<title>{title}</title>", '<rect width="100%" height="100%" fill="white"/>']
    parts.append(text(LEFT, 18, title, "start"))
    for mark in MARKS:
        parts.append(f'<path d="M{LEFT} {height_of(mark)}H{WIDTH - 8}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, height_of(mark) + 4, str(mark), "end"))
    step = (WIDTH - LEFT - 8) / len(bars)
    for at, (name, ratio) in enumerate(bars):
        x, y = LEFT + step * (at + 0.5), height_of(ratio)
        parts.append(f'<path d="M{x:.1f} {BOTTOM}V{y}" stroke="#2b6cb0" stroke-width="20"/>')
        parts += [text(x, y - 4, f"{ratio:.0f}"), text(x, BOTTOM + 16, name)]
    size = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12" fill="#222"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
