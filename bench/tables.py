"""How a row of measurements is written out."""


def format_cost(cost):
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def format_ratio(ratio):
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def describe_peer(row, name):
    cost, target = row["costs"][name], row["targets"].get(name)
    if cost is None:
        return f"{name} missing"
    ratio = cost / row["costs"]["pyworkq"]
    missed = f", short of {target:g}x" if target and ratio < target else ""
    return f"{name} {format_cost(cost)} ({format_ratio(ratio)}{missed})"


def describe_peers(row):
    return "; ".join(describe_peer(row, name) for name in row["costs"] if name != "pyworkq")


def format_row(row):
    ours = format_cost(row["costs"]["pyworkq"])
    return f"{row['title']}: {ours} {row['unit']}; {describe_peers(row)}"
