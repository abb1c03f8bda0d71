"""Piecewise linear costs as files print them, turned into the convex points that a Case takes."""

from __future__ import annotations

import numpy as np

from opfnet.grid.tables import Array
from opfnet.grid.validation import BENT

_MOST_ROUNDING = 0.01  #: of a curve's range of cost. Coarse numbers, such as 0, 10 and 19, are meant as they stand


def convex_points(points: Array, in_service: Array | bool = True, fixed: Array | bool = False) -> Array:
    """(n, points, 2) MW and $/h, padded with NaN, without repeats and without dents that rounding explains.

    A dented curve becomes the maximum of its segments' lines, which is how MATPOWER prices any curve. One point
    is a constant cost if it is 0 or the unit is `fixed` or idle. Whatever else is wrong is left for the Case to refuse.
    """
    if not points.size or np.isnan(points[:, 0, 0]).all():
        return points
    on, fixed = np.broadcast_to(in_service, len(points)), np.broadcast_to(fixed, len(points))
    curves = {}
    with np.errstate(all="ignore"):
        for row in np.flatnonzero((np.diff(points[:, :, 0]) == 0).any(axis=1) | (on & _is_dented(points))):
            curve = points[row, ~np.isnan(points[row, :, 0])]
            slack = _slack(curve)
            curve = curve[np.r_[True, (np.diff(curve[:, 0]) != 0) | (abs(np.diff(curve[:, 1])) > slack)]]
            if len(curve) == 1:
                if curve[0, 1] == 0 or fixed[row] or not on[row]:
                    curves[row] = curve + np.array([[0, 0], [1, 0]])
            elif on[row] and (np.diff(curve[:, 0]) > 0).all() and _is_dented(curve) and _dent(curve) <= slack:
                curves[row] = _upper_envelope(curve)
            else:
                curves[row] = curve
    width = max(map(len, curves.values()), default=0)
    clean = np.pad(points, ((0, 0), (0, max(width - points.shape[1], 0)), (0, 0)), constant_values=np.nan)
    for row, curve in curves.items():
        clean[row, : len(curve)], clean[row, len(curve) :] = curve, np.nan
    return clean


def _slopes(points: Array) -> Array:
    return np.diff(points[..., 1]) / np.diff(points[..., 0])


def _is_dented(points: Array) -> Array:
    slopes = _slopes(points)
    return np.asarray((np.diff(slopes) < -BENT * abs(slopes[..., 1:])).any(axis=-1))


def _last_digit(values: Array) -> float:
    """The unit of the finest decimal place that any of `values` needs."""
    for places in range(10):
        if np.allclose(values, values.round(places), rtol=1e-13, atol=0):
            return 10.0**-places
    return 0.0


def _slack(curve: Array) -> float:
    """How far rounding can lift a point above a chord, in $/h: half a digit itself, and half by the chord's ends.

    Whole MW are taken as exact.
    """
    power, price = curve.T
    steepest = abs(np.nan_to_num(_slopes(curve), posinf=0, neginf=0)).max(initial=0)
    return min(_last_digit(price) + steepest * (_last_digit(power) % 1), _MOST_ROUNDING * np.ptp(price))


def _dent(curve: Array) -> float:
    """The most that a point lies above the convex hull."""
    hull: list[Array] = []
    for point in curve:
        while len(hull) > 1 and np.diff(_slopes(np.array([*hull[-2:], point])))[0] <= 0:
            hull.pop()
        hull.append(point)
    return float((curve[:, 1] - np.interp(curve[:, 0], *np.transpose(hull))).max())


def _upper_envelope(curve: Array) -> Array:
    """From the first point's power to the last, going on each time along the line that next overtakes."""
    power, price = curve.T
    slopes = _slopes(curve)
    at_zero = price[:-1] - slopes * power[:-1]
    near = 1e-7 * np.ptp(power)  # corners closer than this would give slopes that are mere noise
    corners, line = [power[0]], np.argmax(at_zero + slopes * power[0])
    while True:
        crossing = np.where(slopes > slopes[line], (at_zero[line] - at_zero) / (slopes - slopes[line]), np.inf)
        line = np.argmin(crossing)
        if not crossing[line] < power[-1] - near:
            break
        if crossing[line] > corners[-1] + near:
            corners.append(crossing[line])
    x = np.array([*corners, power[-1]])
    return np.c_[x, [(at_zero + slopes * each).max() for each in x]]
