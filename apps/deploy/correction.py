"""What the two MONAI Deploy apps share: DICOM folder in, corrected derived series out.

The SDK's own DICOM operators know nothing of time and write images as uint8, so the bundle reads and writes here.
"""

import sys
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, ConditionType, Operator, OperatorSpec

from stillscan.cohort.printing import describe_correction, print_outcomes
from stillscan.cohort.running import CohortError
from stillscan.errors import describe_error
from stillscan.inference import correct


class CorrectionOperator(Operator):
    """Runs a bundle's inference.json on a folder, and emits the corrected series' folders as ``series``."""

    def __init__(self, fragment: Any, *args: Any, bundle: str, source: Path, target: Path, **kwargs: Any) -> None:
        self.bundle, self.source, self.target, self.status = bundle, source, target, 1
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("series").condition(ConditionType.NONE)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        try:
            outcomes = correct(self.bundle, self.source, self.target, format="dicom")
        except CohortError as error:
            outcomes = error.outcomes
        except Exception as error:
            print(f"stillscan: {describe_error(error)}", file=sys.stderr)
            return
        self.status = print_outcomes(outcomes, describe_correction)
        op_output.emit([each.folder / "corrected.dicom" for each in outcomes if not each.error], "series")


class CorrectionApp(Application):
    bundle: str

    def compose(self) -> None:
        context = Application.init_app_context(self.argv)
        folders = {"source": Path(context.input_path), "target": Path(context.output_path)}
        self.correction = CorrectionOperator(
            self, CountCondition(self, 1), bundle=self.bundle, **folders, name="correct"
        )
        self.add_operator(self.correction)

    def run_and_exit(self) -> None:
        self.run()
        sys.exit(self.correction.status)
