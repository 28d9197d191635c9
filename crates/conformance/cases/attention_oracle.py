"""What attention must return with the options that a server needs, computed by PyTorch in float64."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from oracle import Case, Params, bf16, f32, randn, spread_of, start
from torch import Tensor

fp8 = torch.float8_e4m3fn
FP8_SCALES = (0.731, 1.467)
# What a page table holds where no query needs it.
NO_PAGE = -7


def attend(q: Tensor, k: Tensor, v: Tensor, params: Params, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    """y and the log-sum-exp of one sequence, whose tensors are [tokens, heads, dim]."""
    tokens, heads, _ = q.shape
    k, v = (cache.repeat_interleave(heads // cache.shape[1], 1) for cache in (k, v))
    scores = params["scale"] * torch.einsum("thd,khd->thk", q, k)
    if cap := params.get("soft_cap"):
        scores = cap * (scores / cap).tanh()
    behind = torch.arange(len(k) - tokens, len(k))[:, None, None] - torch.arange(len(k))
    seen = (behind.abs() < params.get("window", math.inf)) & ((behind >= 0) | (not params.get("causal", True)))
    logits = scores.where(seen, -torch.inf)
    if sinks is not None:
        logits = torch.cat([logits, sinks.double()[:, None].expand(tokens, heads, 1)], 2)
    lse = logits.logsumexp(2)
    return torch.einsum("thk,khd->thd", (scores - lse[..., None]).exp().where(seen, 0.0), v), lse


def page_table(lengths: Sequence[int], page: int | None) -> tuple[Tensor, int, int]:
    """A table of shuffled pages, their number and their size. A dense cache is one page a sequence."""
    if page is None:
        return torch.arange(len(lengths))[:, None], len(lengths), max(lengths) + 3
    used = [math.ceil(length / page) for length in lengths]
    table = torch.full((len(lengths), max(used)), NO_PAGE)
    for row, pages in zip(table, torch.randperm(sum(used) + 1)[:-1].split(used), strict=True):
        row[: len(pages)] = pages
    return table, sum(used) + 1, page


def attention(
    queries: int | list[int],
    lengths: Sequence[int],
    sizes: tuple[int, int, int],
    dtype: torch.dtype,
    *,
    v_dim: int | None = None,
    page: int | None = None,
    cache: torch.dtype | None = None,
    sinks: bool = False,
    lse: bool = False,
    append: bool = False,
    padding: int = 0,
    **options: float,
) -> Case:
    """A list of `queries` makes a packed batch. `sizes` are heads, key heads and a key's width. `options` are params."""
    (heads, kv_heads, dim), cache, is_packed = sizes, cache or dtype, isinstance(queries, list)
    counts = queries if isinstance(queries, list) else [queries] * len(lengths)
    params: Params = {"scale": (4 if "soft_cap" in options else 1.3) * dim**-0.5, **options}
    if cache == fp8:
        params["cache_scales"] = FP8_SCALES
    widths, scales = (dim, v_dim or dim), params.get("cache_scales", (1.0, 1.0))
    sink_logits = 2 + 2 * randn(heads) if sinks else None
    q = randn(sum(counts), heads, dim, dtype=dtype)
    table, pages, size = page_table(lengths, page)
    before, after = ([torch.full((pages, size, kv_heads, width), torch.nan) for width in widths] for _ in range(2))
    new: tuple[list[Tensor], list[Tensor]] = ([], [])
    results = []
    for row, own, length in zip(table, q.split(counts), lengths, strict=True):
        window, old = params.get("window", length), length - len(own)
        tokens = [randn(length, kv_heads, width, dtype=dtype) for width in widths]
        if len(own) and length:
            # The newest key and the one just outside the window weigh much, so a wrong bound shows.
            tokens[0][[length - 1, max(length - 1 - window, 0)]] = 0.5 * own[-1, :: heads // kv_heads]
        in_page, at = row[torch.arange(length) // size], torch.arange(length) % size
        meant = []
        for side, (values, scale) in enumerate(zip(tokens, scales, strict=True)):
            stored = (values.float() / scale).clamp(-448, 448).to(cache).float()
            after[side][in_page, at] = stored
            before[side][in_page[:old], at[:old]] = stored[:old]
            new[side].append(values[old:])
            meant.append(stored.double() * scale)
        results.append(attend(own.double(), meant[0], meant[1], params, sink_logits))
        row[: max(old - window + 1, 0) // size if len(own) else None] = NO_PAGE
    if padding:
        q = torch.cat([q, randn(padding, heads, dim, dtype=dtype)])
        results.append((torch.zeros(padding, heads, widths[1]), torch.full((padding, heads), -torch.inf)))
        for rows, width in zip(new, widths, strict=True):
            rows.append(randn(padding, kv_heads, width, dtype=dtype))

    def joined(parts: Sequence[Tensor]) -> Tensor:
        whole = torch.cat(list(parts))
        return whole if is_packed else whole.unflatten(0, (len(lengths), -1))

    k, v = (values.to(cache) for values in (before if append else after))
    case = start(
        "append_attention" if append else "attention",
        params,
        q=joined([q]),
        k=k,
        v=v,
        new_k=joined(new[0]) if append else None,
        new_v=joined(new[1]) if append else None,
        length=torch.tensor(lengths).int(),
        sinks=sink_logits,
        page_table=table.int() if page else None,
        query_starts=torch.tensor([0, *accumulate(counts)]).int() if is_packed else None,
    )
    if append:
        for name, values in zip("kv", after, strict=True):
            case.outputs[name], case.tolerance[name] = values.to(cache), {"rtol": 0, "atol": 0}
    spread = max(spread_of(dtype), spread_of(bf16 if cache == fp8 else cache))
    case.want("y", joined([y for y, _ in results]), dtype, 3 * spread)
    return case.want("lse", joined([sums for _, sums in results]), f32, spread) if lse else case
