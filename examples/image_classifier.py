"""An image classifier, from a folder of class folders in which some files are damaged.

torchrun --nproc-per-node 2 examples/image_classifier.py data/pets pets.pt
"""

import ddp
from torch import nn

import feedline as fl

SIZE, BATCH = 32, 24


def example(image, label):
    return {"image": fl.image.normalize(image, mean=0.5, std=0.25, layout="CHW"), "label": label}


def augmented(row):
    image = fl.image.random_resized_crop(fl.image.decode(row["image"]), SIZE)
    return example(fl.image.random_flip(image), row["label"])


def centered(row):
    image = fl.image.resize(fl.image.decode(row["image"]), SIZE, keep_ratio=True)
    return example(fl.image.center_crop(image, SIZE), row["label"])


class Classifier(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, kernel_size=4, stride=4), nn.GELU())
        self.head = nn.Linear(8, classes)

    def forward(self, batch):
        logits = self.head(self.features(batch["image"]).mean(dim=(2, 3)))
        return nn.functional.cross_entropy(logits, batch["label"], reduction="none")


def prepare(folder):
    files = fl.Dataset.from_image_folder(folder)
    # Splitting and shuffling come before decoding, where they move only indices.
    training, validation = files.split([0.8, 0.2])
    return (
        Classifier(len(files.class_names)),
        training.shuffle().map(augmented).ignore_errors().batch(BATCH, drop_remainder=True),
        validation.map(centered).ignore_errors().batch(BATCH),
    )


if __name__ == "__main__":
    ddp.main(prepare)
