"""One module a library. Each has `SUBJECTS`, by the name of the architecture."""

NAMES = ("torchvision", "timm", "monai", "transformers", "diffusers", "kornia")
