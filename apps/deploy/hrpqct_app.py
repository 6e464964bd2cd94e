"""A MONAI Deploy app that corrects HR-pQCT bone scans: ``python hrpqct_app.py -i DICOM_FOLDER -o OUTPUT_FOLDER``."""

from correction import CorrectionApp

from stillscan.bundle import HRPQCT


class BoneApp(CorrectionApp):
    bundle = HRPQCT


if __name__ == "__main__":
    BoneApp().run_and_exit()
