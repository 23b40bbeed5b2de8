"""Traffic splits, which give each deployed model's ID a percentage. A split is empty or adds up to 100."""

Split = dict[str, int]


def scaled(split: Split, total: int) -> Split:
    """The same proportions in whole numbers. What rounding leaves over goes to those that it cost most."""
    whole = sum(split.values())
    shares = {key: share * total // whole for key, share in split.items()}
    by_loss = sorted(split, key=lambda key: -(split[key] * total % whole))
    for key in by_loss[: total - sum(shares.values())]:
        shares[key] += 1
    return shares


def without(split: Split, deployed_id: str) -> Split:
    """How the other models would share all the traffic; empty if they have none."""
    return scaled({key: share for key, share in sorted(split.items()) if share and key != deployed_id}, 100)


def as_flag(split: Split) -> str:
    pairs = ",".join(f"{key}={share}" for key, share in split.items())
    return f"--traffic-split={pairs}" if split else "--clear-traffic-split"
