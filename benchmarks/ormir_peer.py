"""ormir-xct's contour and measures of one scan, as one line of JSON. bone_measures.py runs it in ormir-xct's Python.

The folder holds density.nii (mgHA/cm³) and stillscan's three masks, within which the measures are taken.
"""

import json
import sys
import time
from pathlib import Path

import SimpleITK as sitk
from ormir_xct.core.microarchitecture.bmd_masked import bmd_masked
from ormir_xct.core.microarchitecture.trabecular_microarchitecture import (
    trabecular_microarchitecture,
    trabecular_thickness,
)
from ormir_xct.core.segmentation.autocontour.AutocontourKnee import AutocontourKnee
from ormir_xct.core.segmentation.seg_gauss import seg_gauss

density, periosteal, cortical, trabecular = (
    sitk.ReadImage(Path(sys.argv[1]) / f"{name}.nii") for name in ("density", "periosteal", "cortical", "trabecular")
)
has_cortex = sitk.GetArrayViewFromImage(cortical).any()
start = time.process_time()
bone = sitk.Mask(seg_gauss(density, 320, 10_000, sigma=0.8, support=1), trabecular)
found = trabecular_microarchitecture(bone, trabecular)[0]
result = {"BV/TV": found["Tb.BV/TV"], "Tb.Th": found["Mean Tb.Th"], "Tb.Sp": found["Mean Tb.Sp"]}
masks = {"Tt.BMD": periosteal, "Tb.BMD": trabecular} | ({"Ct.BMD": cortical} if has_cortex else {})
result |= {name: bmd_masked(density, mask, "bmd", *[None] * 4)[0] for name, mask in masks.items()}
if has_cortex:
    result["Ct.Th"] = trabecular_thickness(cortical)[0]
result["measuring CPU s"] = time.process_time() - start
if has_cortex:
    start = time.process_time()
    outline = AutocontourKnee().get_periosteal_mask(density, 1) > 0
    result["contouring CPU s"] = time.process_time() - start
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(outline, periosteal)
    result["periosteal Dice"] = overlap.GetDiceCoefficient()
print(json.dumps({name: float(value) for name, value in result.items()}))
