"""VLBO written plainly: full precision, stock open_clip and torchvision, autograd and a stock optimizer.

It shares no code with the library, which is tested and timed against it.
"""

import open_clip
import torch
import torch.nn.functional as F
from torch import nn


def split(scores, weighted):
    """Eq. 7, by trying every threshold."""
    best, accepted = float("inf"), torch.ones_like(scores, dtype=torch.bool)
    for threshold in scores.unique()[1:]:
        upper = scores >= threshold
        clusters = scores[upper], scores[~upper]
        cost = sum(cluster.var(correction=0) * (len(cluster) if weighted else 1) for cluster in clusters)
        if cost < best:
            best, accepted = cost, upper
    return accepted


@torch.no_grad()
def class_embeddings(clip, classes):
    rows = []
    for name in classes:
        tokens = open_clip.tokenize([template(name) for template in open_clip.OPENAI_IMAGENET_TEMPLATES])
        rows.append(clip.encode_text(tokens.to(clip.logit_scale.device), normalize=True).mean(dim=0))
    return F.normalize(torch.stack(rows), dim=1)


class Vlbo:
    """`encoder` and `head` are the source model, `text` is `class_embeddings`; transforms take PIL."""

    def __init__(self, encoder, head, transform, clip, clip_transform, text, settings):
        self.encoder, self.head, self.transform = encoder.requires_grad_(), head, transform
        self.clip, self.clip_transform, self.text = clip, clip_transform, text
        self.settings = settings
        self.prototypes = head.weight.detach().clone()
        self.optimizer = torch.optim.SGD(encoder.parameters(), settings.rate, settings.momentum)

    def encode(self, pixels, train, momentum=0.0):
        self.encoder.train(train and len(pixels) > 1)  # one image has no batch statistics
        for layer in self.encoder.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = momentum
        return self.encoder(pixels)

    def step(self, images):
        """Labels, with -1 for unknown, and the boosted confidences."""
        settings, weighted = self.settings, self.settings.split == "weighted"
        pixels = torch.stack([self.transform(image) for image in images]).to(self.text)
        with torch.no_grad():
            clip_pixels = torch.stack([self.clip_transform(image) for image in images]).to(self.text)
            similarity = self.clip.encode_image(clip_pixels, normalize=True) @ self.text.T
            z = self.encode(pixels, train=False)

        s = (F.normalize(z, dim=1) @ F.normalize(self.prototypes, dim=1).T).amax(dim=1)  # Eq. 4
        s_clip = similarity.amax(dim=1)  # Eq. 8
        known = split(s, weighted)
        alpha = int((known & split(s_clip, weighted)).sum()) / int(known.sum())
        if settings.fusion == "standardised":
            s, s_clip = ((x - x.mean()) / x.std(correction=0) for x in (s, s_clip))
        boosted = (s + alpha * s_clip) / (1 + alpha)  # Eq. 9
        known = split(boosted, weighted)

        z = self.encode(pixels[known], train=True, momentum=settings.bn_momentum)
        logits, clip_logits = self.head(z), settings.logit_scale * similarity[known]
        product = logits + clip_logits  # Eq. 12
        cross_entropy = F.cross_entropy(product, product.argmax(dim=1))  # Eq. 14
        nearest = (F.normalize(z, dim=1) @ F.normalize(self.prototypes, dim=1).T).argmax(dim=1)
        mse = F.mse_loss(z, self.prototypes[nearest]) * (z.shape[1] if settings.mse == "sum" else 1)  # Eq. 15
        mean = logits.softmax(dim=1).mean(dim=0)
        loss = cross_entropy + mse + settings.div_weight * (mean * mean.log()).sum()  # Eq. 13
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

        with torch.no_grad():
            for j in nearest.unique():
                centre = z[nearest == j].mean(dim=0)
                self.prototypes[j] = settings.ema * self.prototypes[j] + (1 - settings.ema) * centre
            labels = torch.full_like(known, -1, dtype=torch.long)
            labels[known] = (self.head(self.encode(pixels[known], train=True)) + clip_logits).argmax(dim=1)
        return labels, boosted


def pretrained(settings, text, device="cpu"):
    """The paper's ImageNet pair, ResNet-50 and ViT-B/16, for timing. `text` None computes the classes'."""
    import timm

    clip, _, clip_transform = open_clip.create_model_and_transforms(
        "ViT-B-16-quickgelu", "openai", device=device
    )
    encoder = timm.create_model("resnet50.tv_in1k", pretrained=True).to(device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(encoder))
    head, encoder.fc = encoder.fc.requires_grad_(False), nn.Identity()
    text = class_embeddings(clip.eval(), open_clip.IMAGENET_CLASSNAMES) if text is None else text
    return Vlbo(encoder, head, transform, clip.eval(), clip_transform, text.to(device), settings)
