import numpy as np

from vlodtta_lib.data import StreamData
from vlodtta_lib.openworld import loop
from vlodtta_lib.openworld.registry import make_context, make_method
from vlodtta_lib.runtime.device import choose_runtime


def test_bn_and_tent_beat_source_model_on_gaussian_noise(samples):
    stream = StreamData("cifar10", split="tune", corruption="gaussian_noise:5", limit=384).load()
    images, runtime = [sample.load() for sample in stream.samples], choose_runtime("cpu")

    def accuracy(name):
        method = make_method(name, "cifar10-resnet32", {"batch_size": 128})
        learner = method.start(make_context(method, runtime, "cifar10-resnet32", stream.classes))
        labels = np.concatenate(
            [prediction.extras["label_if_accepted"] for prediction in loop.run(learner, images)]
        )
        return (labels == stream.labels).mean()

    assert min(accuracy("bn"), accuracy("tent")) > accuracy("test") + 0.15
