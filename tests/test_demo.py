import base64
import json
import re
from pathlib import Path

from stillscan.cli import main


def test_the_demo_improves_both_cases_and_writes_their_reports(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    psnr, ssim, curves = ([float(x) for x in pair] for pair in re.findall(r"([\d.]+) -> ([\d.]+)", printed))
    assert psnr[1] > psnr[0] + 6
    assert ssim[1] > ssim[0]
    assert curves[1] < curves[0]
    bone, perfusion = (Path(path) for path in re.findall("report: (.*)", printed))
    assert "<img" in perfusion.read_text()
    result, page = json.loads(bone.with_name("result.json").read_text()), bone.read_text()
    assert result["motion_detected"]
    assert f"{result['motion_score']:.4g}" in page
    assert "Corrected minus scanned" in page
    assert b"rotation, degrees" in base64.b64decode(re.search(r'svg\+xml;base64,([^"]*)', page)[1])
