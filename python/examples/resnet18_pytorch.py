"""The reference for resnet18.py: torchvision's top five for each image.

python resnet18_pytorch.py WEIGHTS IMAGES.npz
"""

import json
import sys

import numpy as np
import torch
from safetensors.torch import load_file
from torchvision import models


def main(weights: str, images: str) -> None:
    network = models.resnet18().eval()
    network.load_state_dict(load_file(weights))
    names = models.ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
    answers = {}
    for key, image in np.load(images).items():
        best = network(torch.from_numpy(image).permute(0, 3, 1, 2))[0].topk(5).indices.tolist()
        answers[key] = {"classes": best, "name": names[best[0]]}
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
