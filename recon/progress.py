"""Progress bars that stay out of the way of short work."""

from tqdm import tqdm


def progress_bar(description: str, unit: str, total: int | None = None) -> tqdm:
    """A bar on standard error that appears once the work has taken a second, and clears itself."""
    return tqdm(desc=description, unit=f" {unit}", total=total, unit_scale=True, delay=1.0, leave=False, disable=None)
