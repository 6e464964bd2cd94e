"""Rigid registration of two scans of one bone. A transform takes the baseline's points to the other scan's, in LPS.

Every shift and every few degrees about the axis are tried on a coarse grid. From the best pose, ITK maximises the
correlation of the bones' detail on ever finer grids.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from stillscan.errors import InputError
from stillscan.hrpqct.comparison.pyramid import Level, Pyramid, like

USUAL_TURNS_DEG, ALL_TURNS_DEG = range(-24, 25, 3), range(-180, 180, 3)
LEAST_OVERLAP = 0.2
"""Of the shorter scan's length."""

SAMPLES, ITERATIONS = 8_000, 60
NATIVE_SHARE, NATIVE_SAMPLES = 0.04, (100_000, 300_000)
"""At last, this share of the bone's voxels is sampled, within these bounds."""

STEPS, NATIVE_STEPS = (0.4, 0.01), (0.1, 0.003)
"""The first and the last step of the descent, in cells."""

AXIAL_CURVATURE = 0.15
"""Bone runs along the axis, so the correlation falls off that much more slowly along it than across it."""

LEAST_CORRELATION = 0.5
"""Under this, two scans do not show the same bone."""


def _masked(level: Level) -> sitk.Image:
    """The detail with the cortex toned down. It looks alike at every level, and would drown the trabeculae."""
    detail, mask = (sitk.GetArrayFromImage(each) for each in (level.detail, level.mask))
    strength = ndimage.gaussian_filter(np.square(detail), (0, 1.5, 1.5))
    return like(mask * detail / np.sqrt(strength + 0.3 * np.median(strength[mask > 0]) + 1e-6), level.detail)


def _search(fixed: Pyramid, moving: Pyramid, angles_deg: Iterable[int]) -> sitk.VersorRigid3DTransform:
    """The pose that correlates best. Among near equals, a long overlap and a small rotation win."""
    image, other = _masked(fixed.levels[0]), _masked(moving.levels[0])
    axes, spacing = np.reshape(image.GetDirection(), (3, 3)), np.array(image.GetSpacing())
    lengths_mm = np.reshape(other.GetDirection(), (3, 3)) * other.GetSpacing() * other.GetSize()
    spare = max(0, round((abs(axes[:, 2] @ lengths_mm).sum() / spacing[2] - image.GetDepth()) / 2)) + 2
    grid = sitk.ConstantPad(image, (4, 4, spare), (4, 4, spare))
    still = sitk.GetArrayFromImage(grid)
    shape = (fft.next_fast_len(2 * len(still)), *still.shape[1:])
    spectrum, own = fft.rfftn(still, shape, (0, 1, 2)).conj(), np.square(still).sum((1, 2))

    def along(first: NDArray, second: NDArray) -> NDArray:
        """Σ first(z) second(z + shift), for each shift in the transform's order."""
        return fft.irfft(fft.rfft(second * 1.0, shape[0]) * fft.rfft(first * 1.0, shape[0]).conj(), shape[0]).clip(1e-6)

    def tried(angle_deg: int) -> tuple[float, sitk.VersorRigid3DTransform]:
        rotation = Rotation.from_rotvec(axes[:, 2] * angle_deg, degrees=True)
        pose = sitk.VersorRigid3DTransform(rotation.as_quat(), moving.centre_mm - fixed.centre_mm, fixed.centre_mm)
        turned = sitk.GetArrayFromImage(sitk.Resample(other, grid, pose))
        its = np.square(turned).sum((1, 2))
        overlap = along(own > 0, its > 0) / max(min(np.count_nonzero(own), np.count_nonzero(its)), 1)
        weights = (overlap >= LEAST_OVERLAP) * overlap**0.1 / np.sqrt(along(own, its > 0) * along(own > 0, its))
        scores = fft.irfftn(fft.rfftn(turned, shape, (0, 1, 2)) * spectrum, shape, (0, 1, 2)) * weights[:, None, None]
        half = np.array(shape) // 2
        shift = (np.unravel_index(scores.argmax(), shape) + half) % shape - half
        pose.SetTranslation(pose.GetTranslation() + rotation.apply(axes @ (shift[::-1] * spacing)))
        return scores.max() - 1e-4 * abs(angle_deg), pose

    return max(map(tried, angles_deg), key=lambda found: found[0])[1]


def _refine(
    fixed: Level,
    moving: Level,
    pose: sitk.VersorRigid3DTransform,
    samples: int,
    steps: tuple[float, float],
    radius_mm: float,
) -> None:
    cell_mm = fixed.detail.GetSpacing()[0]
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(fixed.mask)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, samples / np.count_nonzero(sitk.GetArrayViewFromImage(fixed.mask))), 1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(steps[0] * cell_mm, steps[1] * cell_mm, ITERATIONS, 0.7, 1e-12)
    method.SetOptimizerScales([2 * radius_mm**2 * AXIAL_CURVATURE] * 2 + [4 * radius_mm**2, 1, 1, AXIAL_CURVATURE])
    # A versor's derivatives are singular at 180°, so beyond a small one the change from it is fitted.
    change = sitk.VersorRigid3DTransform((0, 0, 0, 1), (0, 0, 0), pose.GetCenter())
    is_turned = abs(pose.GetVersor()[3]) < 0.9
    if is_turned:
        method.SetMovingInitialTransform(pose)
    method.SetInitialTransform(change if is_turned else pose, inPlace=True)
    method.SetNumberOfWorkUnits(4)  # fixed, since sums in another order would give other digits
    method.Execute(fixed.detail, moving.detail)
    if is_turned:
        rotation = Rotation.from_quat(pose.GetVersor())
        pose.SetTranslation(pose.GetTranslation() + rotation.apply(np.array(change.GetTranslation())))
        pose.SetRotation((rotation * Rotation.from_quat(change.GetVersor())).as_quat(canonical=True).tolist())


def _correlation(fixed: Pyramid, moving: Pyramid, pose: sitk.Transform) -> float:
    """Of the finest detail: the less of the whole bone's and its trabeculae's, since an outline can deceive."""
    level, every = fixed.levels[-1], np.s_[::2, ::2, ::2]
    grid = level.detail[every]
    seen = sitk.Resample(moving.levels[-1].detail, grid, pose, sitk.sitkLinear, np.nan)
    first, second, found = sitk.GetArrayFromImage(grid), sitk.GetArrayFromImage(seen), []
    for mask in (level.mask,) if fixed.spongy is None else (level.mask, fixed.spongy):
        inside = sitk.GetArrayFromImage(sitk.Resample(mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor)) > 0
        a, b = (values[inside & np.isfinite(second)].astype(float) for values in (first, second))
        found.append(float(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1)))
    return min(found)


def register(fixed: Pyramid, moving: Pyramid) -> tuple[sitk.Transform, float]:
    """The transform, and the correlation that it reaches."""
    best = 0.0
    for angles_deg in (USUAL_TURNS_DEG, ALL_TURNS_DEG):
        pose = _search(fixed, moving, angles_deg)
        for rank in range(min(len(fixed.levels), len(moving.levels)), 0, -1):
            _refine(fixed.levels[-rank], moving.levels[-rank], pose, SAMPLES, STEPS, fixed.radius_mm)
        if (correlation := _correlation(fixed, moving, pose)) >= LEAST_CORRELATION:
            voxels = np.count_nonzero(sitk.GetArrayViewFromImage(fixed.native.mask))
            samples = int(np.clip(NATIVE_SHARE * voxels, *NATIVE_SAMPLES))
            _refine(fixed.native, moving.native, pose, samples, NATIVE_STEPS, fixed.radius_mm)
            return pose, correlation
        best = max(best, correlation)
    raise InputError(
        f"it does not register with the baseline (correlation {best:.2f}, and {LEAST_CORRELATION} is needed): "
        "is it the same subject, site and side, with enough bone in common and little motion left?"
    )


def as_matrix(transform: sitk.Transform) -> NDArray[np.float64]:
    """4 × 4."""
    origin, matrix = np.array(transform.TransformPoint((0, 0, 0))), np.eye(4)
    matrix[:3] = np.column_stack([*(transform.TransformPoint(axis) - origin for axis in np.eye(3).tolist()), origin])
    return matrix
