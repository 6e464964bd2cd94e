"""A MONAI Deploy app that corrects CT perfusion series: ``python ctp_app.py -i DICOM_FOLDER -o OUTPUT_FOLDER``."""

from correction import CorrectionApp

from stillscan.bundle import CTP


class PerfusionApp(CorrectionApp):
    bundle = CTP


if __name__ == "__main__":
    PerfusionApp().run_and_exit()
