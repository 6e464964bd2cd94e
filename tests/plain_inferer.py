"""An inferer that returns its input, and scores it by its first voxel."""

import os


class PlainInferer:
    def __init__(self, score_scale=1):
        self.score_scale = score_scale

    def __call__(self, image, network):
        output = image.clone()
        output.meta["findings"] = {
            "motion_score": self.score_scale * int(image[0, 0, 0, 0]),
            "motion_detected": False,
            "rank": os.environ.get("RANK"),
        }
        return output
