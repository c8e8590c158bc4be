"""Time 20 reprojections of a 224 px anchor, given its depth, beside ResNet-50 on the 20 images.

python benchmarks/reprojection.py        # Target: less time than the classifier takes.
"""

import harness
import numpy as np

import wpjax
from wpjax.methods.reproject import Reproject
from wpjax.methods.sampling import imagine

if __name__ == "__main__":
    preprocessing = wpjax.Preprocessing(224, 0.5, 0.25)
    model = harness.on_device(harness.host_model("resnet50", 1000)).replace(
        known_preprocessing=preprocessing
    )
    views = wpjax.Views.of([next(wpjax.rendered_scenes(1, size=224)[3].read())], preprocessing)
    ((depth, camera),) = views.geometry
    geometry = depth[np.newaxis], camera.intrinsics[np.newaxis]
    rendering = harness.clock(
        lambda: imagine(Reproject._sample, Reproject(), None, views, 0, *geometry), 3
    )
    classifying = harness.clock(lambda: model.classify(rendering["result"][0]), 3)
    harness.print_header("20 images of 224 px", "ms", "first call, s")
    for name, timing in (("reprojecting", rendering), ("classifying", classifying)):
        harness.print_row(name, f"{1e3 * timing['warm']:.0f}", f"{timing['first']:.1f}")
