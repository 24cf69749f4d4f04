"""How a row of measurements is written out. Each side has a cost for each round."""

from statistics import median


def format_cost(cost):
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def format_ratio(ratio):
    return f"{ratio:.0f}" if ratio >= 20 else f"{ratio:.1f}" if ratio >= 2 else f"{ratio:.2f}"


def our_cost(row):
    return format_cost(median(row["costs"]["pyworkq"]))


def describe_ratio(row, name):
    """The median over the rounds, with their range."""
    costs, target = row["costs"], row["targets"].get(name)
    ratios = [theirs / ours for theirs, ours in zip(costs[name], costs["pyworkq"], strict=True)]
    notes = [f"{format_ratio(min(ratios))}-{format_ratio(max(ratios))}"] * (len(ratios) > 1)
    if target and median(ratios) < target:
        notes.append(f"goal {target:g}")
    return f"{format_ratio(median(ratios))}x" + (f" ({', '.join(notes)})" if notes else "")


def describe_peers(row):
    peers = [name for name, costs in row["costs"].items() if costs and name != "pyworkq"]
    return "; ".join(f"{name} {describe_ratio(row, name)}" for name in peers)


def format_row(row):
    missing = "".join(f"; {name} missing" for name, costs in row["costs"].items() if not costs)
    return f"{row['title']}: {our_cost(row)} {row['unit']}; {describe_peers(row)}{missing}"
