"""The ops in plain NumPy, written for clarity."""

import math

import numpy as np


def increment(x, inc=1.0):
    return x + np.asarray(inc).astype(x.dtype)


def scatter_elements(data, indices, updates, axis=0, reduction="none"):
    """Skips indices out of range. Floats accumulate in float64."""
    n = data.shape[axis]
    rows = np.broadcast_to(indices, updates.shape).astype(np.int64)
    valid = ((rows >= -n) & (rows < n)).ravel()
    where = list(np.indices(updates.shape))
    where[axis] = np.where(rows < 0, rows + n, rows)
    where = tuple(w.ravel()[valid] for w in where)
    integral = data.dtype.kind == "i"
    out = data.astype(np.int64 if integral else np.float64)
    values = updates.ravel()[valid].astype(out.dtype)
    if reduction == "none":
        last = np.full(data.shape, -1)
        np.maximum.at(last, where, np.arange(values.size))
        out[last >= 0] = values[last[last >= 0]]
        return out.astype(data.dtype)
    fold = {"mul": np.multiply, "min": np.minimum, "max": np.maximum}.get(reduction, np.add)
    with np.errstate(all="ignore"):
        fold.at(out, where, values)
        if reduction == "mean":
            counts = np.ones(data.shape, np.int64)
            np.add.at(counts, where, 1)
            out = out // counts if integral else out / counts
        return out.astype(data.dtype)


def _windows(n, k, s, before, after, ceil_mode, exclusive, adaptive, algorithm):
    if adaptive:
        spans = [(i * n // k, math.ceil((i + 1) * n / k)) for i in range(k)]
        return [(a, b, b - a) for a, b in spans]
    if algorithm == "VALID":
        before = after = 0
    count = (math.ceil if ceil_mode else math.floor)((n + before + after - k) / s) + 1
    if algorithm == "SAME":
        count = math.ceil(n / s)
        total = max((count - 1) * s + k - n, 0)
        before, after = total // 2, total - total // 2
    windows = []
    for start in (i * s - before for i in range(count) if i * s - before < n):
        a, b = max(start, 0), min(start + k, n)
        windows.append((a, b, b - a if exclusive else min(start + k, n + after) - start))
    return windows


def pool2d(
    x,
    ksize=1,
    strides=None,
    paddings=0,
    pooling_type="max",
    ceil_mode=False,
    exclusive=True,
    adaptive=False,
    global_pooling=False,
    padding_algorithm="EXPLICIT",
    data_format="NCHW",
):
    image = (x if data_format == "NCHW" else x.transpose(0, 3, 1, 2)).astype(np.float64)
    if global_pooling:
        ksize, adaptive = 1, True
    k = np.resize(ksize, 2)
    s = k if strides is None else np.resize(strides, 2)
    pads = np.resize(paddings, 4) if np.size(paddings) != 2 else np.repeat(paddings, 2)
    for i in (0, 1):
        options = (ceil_mode, exclusive, adaptive, padding_algorithm)
        windows = _windows(image.shape[2 + i], k[i], s[i], *pads[2 * i : 2 * i + 2], *options)
        parts = [(image.take(range(a, b), 2 + i), divisor) for a, b, divisor in windows]
        lines = [p.max(2 + i) if pooling_type == "max" else p.sum(2 + i) / d for p, d in parts]
        image = np.stack(lines, 2 + i)
    return (image if data_format == "NCHW" else image.transpose(0, 2, 3, 1)).astype(x.dtype)


def _fit(array, axis, size, fill):
    kept = array.take(range(min(size, array.shape[axis])), axis)
    missing = list(array.shape)
    missing[axis] = size - kept.shape[axis]
    return np.concatenate([kept, np.full(missing, fill, array.dtype)], axis)


def dynamic_strided_slice(x, begin, end, strides=None, axes=None, size=None, fill_value=0):
    axes = range(len(begin)) if axes is None else axes
    where = [slice(None)] * x.ndim
    for i, axis in enumerate(axes):
        where[axis] = slice(int(begin[i]), int(end[i]), 1 if strides is None else int(strides[i]))
    y = x[tuple(where)]
    for axis, length in zip(axes, size or (), strict=False):
        y = _fit(y, axis, length, fill_value)
    return y


def nonzero(x, size=None, fill_value=0):
    """The indices and the count."""
    found = np.argwhere(x != 0)
    return found if size is None else _fit(found, 0, size, fill_value), len(found)


def unique(x, sorted=False, size=None, fill_value=0):
    """The four outputs and the count."""
    flat = x.ravel()
    keys = flat if flat.dtype.kind == "i" else flat.astype(np.float64)
    order = np.argsort(keys, kind="stable")
    starts = np.append(True, keys[order][1:] != keys[order][:-1])[: flat.size]
    first = order[starts]
    ranking = np.arange(first.size) if sorted else np.argsort(first)
    inverse = np.empty(flat.size, np.int64)
    inverse[order] = np.argsort(ranking)[np.cumsum(starts) - 1]
    first, counts = first[ranking], np.bincount(inverse, minlength=first.size)
    values = flat[first]
    if size is not None:
        values = _fit(values, 0, size, fill_value)
        first, counts = _fit(first, 0, size, 0), _fit(counts, 0, size, 0)
    return values, first, inverse, counts, int(starts.sum())
