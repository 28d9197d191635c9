"""Runs `gral bench` and PyTorch on the same card, and writes results.json, table.md and chart.svg.

With --models it runs `gral bench models` and those rows' peers, and writes models.json and models.md.

This script needs only Python. The peer needs PyTorch with CUDA, and torchvision for the ResNet rows.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CARGO_RUN = [
    "cargo",
    "run",
    "--release",
    "--quiet",
    "--manifest-path",
    str(HERE.parent / "crates/cli/Cargo.toml"),
    "--",
]
COLOURS = ["#0b6e4f", "#5fb49c", "#a3d9c9"]
PEER_COLOURS = {"compiled": "#d9730d", "eager": "#f0c08a"}

Json = dict[str, Any]


@dataclass
class Row:
    name: str
    # One entry of `gral bench --json` for each device, or None where the row failed.
    ours: list[Json | None]
    # PyTorch's microseconds, by variant.
    peer: dict[str, float]

    @property
    def first(self) -> Json:
        return next(entry for entry in self.ours if entry)

    def speedup(self) -> float | None:
        """How many times as fast as the better PyTorch variant gral is on the first device."""
        return min(self.peer.values()) / self.ours[0]["micros"] if self.peer and self.ours[0] else None

    def peer_share(self, variant: str) -> float | None:
        """The peer moves the same least bytes, so its share follows from the ratio of the times."""
        if variant not in self.peer:
            return None
        return self.first["share_of_copy"] * self.first["micros"] / self.peer[variant]


def output_of(command: list[str]) -> Json:
    """A run in which only some rows failed still prints its JSON, and the table then names them."""
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        return json.loads(done.stdout)
    except (OSError, json.JSONDecodeError) as error:
        sys.exit(f"{shlex.join(command)} gave no results: {error}")


def bench(gral: list[str], devices: list[str], filters: list[str]) -> list[Json]:
    return [output_of([*gral, "bench", *filters, "--json", "--shrink", "1", "--device", device]) for device in devices]


def measure_models(runs: list[Json]) -> Json:
    """Adds the peers' times by shape. Where a peer takes its process down, another goes on with the later rows."""
    left = list(dict.fromkeys(row["shape"] for run in runs for row in run["rows"] if row["shape"]))
    peers: dict[str, Json] = {}
    while left:
        command = [sys.executable, str(HERE / "peers/models_peer.py"), *left]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.splitlines()
        # A library may print lines of its own.
        rows = [json.loads(line) for line in lines if line.startswith('{"shape"')]
        peers |= {row["shape"]: row for row in rows}
        if not peers:
            print("the peers do not run here", file=sys.stderr)
            break
        left = left[max(len(rows), 1) :]
    return {"gral": runs, "peers": peers}


def measure(runs: list[Json], eager_only: bool) -> Json:
    peer = [sys.executable, str(HERE / "peers/torch_peer.py")] + ["--eager-only"] * eager_only
    return {"gral": runs, "torch": output_of(peer)}


def rows_of(results: Json) -> list[Row]:
    by_name = [{row["name"]: row for row in run["rows"]} for run in results["gral"]]
    names = dict.fromkeys(name for run in by_name for name in run)
    return [Row(name, [run.get(name) for run in by_name], results["torch"]["rows"].get(name, {})) for name in names]


def micros(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 20 else f"{value:.3g}"


def cell(entry: Json | None) -> str:
    if entry is None:
        return ""
    if entry["memory_bound"]:
        return f"{micros(entry['micros'])} ({entry['share_of_copy']:.0%})"
    return micros(entry["micros"]) + (f" ({entry['tflops']:,.1f} TFLOP/s)" if entry["tflops"] else "")


def table(results: Json) -> str:
    runs, rows = results["gral"], rows_of(results)
    header = ["Row", *(f"gral on `{run['device']}`" for run in runs), "PyTorch eager", "PyTorch compiled", "Speed-up"]
    body = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for row in rows:
        speedup = row.speedup()
        peer = [micros(row.peer.get(variant)) for variant in ("eager", "compiled")]
        body.append([f"`{row.name}`", *map(cell, row.ours), *peer, f"{speedup:.2f}×" if speedup else ""])
    notes = [
        f"{runs[0]['name']}, with PyTorch {results['torch']['torch']} in the same run. Times are medians in µs, with the",
        f"share of the copy rate in brackets. The speed-up is that of `{runs[0]['device']}` over the better PyTorch column.",
        "",
    ]
    for run in runs:
        shares = [row["share_of_copy"] for row in run["rows"] if row["memory_bound"]]
        mean = f"{statistics.geometric_mean(shares):.1%}" if shares else "none"
        notes.append(
            f"- `{run['device']}` copies {run['copy_gbps']:,.0f} GB/s. The geometric mean of its shares is {mean}."
        )
    return markdown(body, notes + failures(runs))


def models_table(results: Json) -> str:
    runs = results["gral"]
    by_name = [{row["name"]: row["micros"] for row in run["rows"]} for run in runs]
    header = ["Row", *(f"gral on `{run['device']}`" for run in runs), "Best peer", "Which", "Speed-up"]
    body = [header, ["---"] + ["---:"] * (len(runs) + 1) + ["---", "---:"]]
    for name, shape in {row["name"]: row["shape"] for run in runs for row in run["rows"]}.items():
        ours, theirs = [times.get(name) for times in by_name], results["peers"].get(shape, {}).get("micros", {})
        best = min(theirs, key=theirs.__getitem__, default="")
        speedup = f"{theirs[best] / ours[0]:.2f}×" if best and ours[0] else ""
        body.append([f"`{name}`", *map(micros, ours), micros(theirs.get(best)), best, speedup])
    version = next((row["torch"] for row in results["peers"].values()), "absent")
    note = f"{runs[0]['name']}, with PyTorch {version} in the same run. Times are medians in µs."
    return markdown(body, [note, *failures(runs)]) + attention_table(results)


def attention_table(results: Json) -> str:
    """Attention's rows beside each of their peers."""
    run = results["gral"][0]
    rows = [row for row in run["rows"] if (row["shape"] or "").startswith("attention")]
    theirs = [results["peers"].get(row["shape"], {}).get("micros", {}) for row in rows]
    peers = list(dict.fromkeys(peer for times in theirs for peer in times))
    if not peers:
        return ""
    body = [["Row", "gral", *peers], ["---"] + ["---:"] * (len(peers) + 1)]
    for row, times in zip(rows, theirs, strict=True):
        cells = {peer: f"{micros(time)} ({time / row['micros']:.2f}×)" for peer, time in times.items()}
        body.append([f"`{row['name']}`", micros(row["micros"]), *(cells.get(peer, "") for peer in peers)])
    return "\n" + markdown(body, [f"The speed-up of `{run['device']}` over each peer is in brackets."])


def failures(runs: list[Json]) -> list[str]:
    return [f"- `{row['name']}` failed on `{run['device']}`: {row['reason']}" for run in runs for row in run["failed"]]


def markdown(body: list[list[str]], notes: list[str]) -> str:
    return "\n".join([*("| " + " | ".join(cells) + " |" for cells in body), "", *notes, ""])


def chart(results: Json) -> str:
    """One group of bars for each memory-bound row: its share of the copy rate, by each contender."""
    rows = [row for row in rows_of(results) if row.first["memory_bound"]]
    series = [
        (
            f"gral, {run['device']}",
            COLOURS[i % len(COLOURS)],
            [(row.ours[i] or {}).get("share_of_copy") for row in rows],
        )
        for i, run in enumerate(results["gral"])
    ]
    for variant, colour in PEER_COLOURS.items():
        if any(variant in row.peer for row in rows):
            series.append((f"PyTorch, {variant}", colour, [row.peer_share(variant) for row in rows]))
    left, top, bar, width = 120, 76, 6, 760
    pitch = bar * len(series) + 8
    full = (width - left - 50) / max([1.0, *(share or 0 for _, _, shares in series for share in shares)])
    bottom = top + pitch * len(rows)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    def rect(x: float, y: float, size: tuple[float, float], colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{size[0]:.1f}" height="{size[1]:.0f}" fill="{colour}"/>'

    title = f"Share of the copy rate on {results['gral'][0]['name']} (longer is faster)"
    parts = [rect(0, 0, (width, bottom + 12), "white"), text(left, 22, title, 'font-size="15" font-weight="bold"')]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(rect(left + full * share, top - 4, (1, bottom - top), "#dddddd"))
        parts.append(text(left + full * share, top - 9, f"{share:.0%}", 'text-anchor="middle"'))
    for i, row in enumerate(rows):
        parts.append(text(left - 8, top + i * pitch + pitch / 2, row.name, 'text-anchor="end"'))
    for i, (label, colour, shares) in enumerate(series):
        parts += [rect(left + 150 * i, 34, (12, 12), colour), text(left + 150 * i + 17, 44, label)]
        parts += [
            rect(left, top + j * pitch + i * bar, (full * share, bar), colour)
            for j, share in enumerate(shares)
            if share
        ]
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}" font-family="sans-serif" font-size="12"'
    return "\n".join([f"<svg {frame}>", *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gral", metavar="PATH", help="a built gral program (default: build it with cargo)")
    parser.add_argument(
        "--devices", default="cuda", help="gral's names for the card, such as cuda,opencl (default: cuda)"
    )
    parser.add_argument(
        "--models",
        nargs="?",
        const="models",
        metavar="ROWS",
        help="run the rows of real models, or some: attention,q4_",
    )
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile, which takes most of the time")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="draw from an earlier JSON file, and measure nothing"
    )
    parser.add_argument("--out", type=Path, default=HERE.parent / "target/compare", help="the folder to write to")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.results:
        results = json.loads(arguments.results.read_text())
    else:
        gral = [arguments.gral] if arguments.gral else CARGO_RUN
        runs = bench(gral, arguments.devices.split(","), [arguments.models] if arguments.models else [])
        results = measure_models(runs) if arguments.models else measure(runs, arguments.eager_only)
    files: dict[str, Callable[[Json], str]] = (
        {"models.json": json.dumps, "models.md": models_table}
        if "peers" in results
        else {"results.json": json.dumps, "table.md": table, "chart.svg": chart}
    )
    for name, render in files.items():
        (arguments.out / name).write_text(render(results), encoding="utf-8")
    print(models_table(results) if "peers" in results else table(results))
    sys.exit(any(run["failed"] for run in results["gral"]))


if __name__ == "__main__":
    main()
