"""TPT, VPT and DPE written plainly, on the reference's OWL-ViT. None repeats a pass that it could reuse."""

import math

import torch
from torch.nn import functional as F
from torchvision.ops import box_convert


def entropy(p):
    return -torch.xlogy(p, p).sum(-1)


def select_top(logits, count):
    return logits.amax(1).topk(min(count, len(logits))).indices


def marginal_entropy(logits, confident):
    p = logits.softmax(1)
    return entropy(p[entropy(p).argsort()[: max(int(confident * len(p)), 1)]].mean(0))


def take_step(loss, variables, rate):
    optimizer = torch.optim.Adam(variables, lr=rate)
    loss.backward(inputs=variables)
    optimizer.step()


class Vpt:
    def __init__(self, model, classes, _pools, rate=5e-3, top_m=600, confident=0.1):
        self.model = model
        self.classes = classes
        self.rate = rate
        self.top_m = top_m
        self.confident = confident
        self.text = model.embed_classes(classes)

    def update_variable(self, logits, variable):
        take_step(
            marginal_entropy(logits[select_top(logits, self.top_m)], self.confident), [variable], self.rate
        )

    def __call__(self, image):
        pixels, size = self.model.prepare(image).requires_grad_(), (image.height, image.width)
        self.update_variable(self.model(pixels, size, self.text)[1], pixels)
        with torch.no_grad():
            return self.model.detections(*self.model(pixels, size, self.text)[:2], size)


class Tpt(Vpt):
    def __call__(self, image):
        size, embedding = (image.height, image.width), self.model.model.owlvit.text_model.embeddings
        with torch.no_grad():
            boxes, _, head = self.model(self.model.prepare(image), size, self.text)
        shape = (
            len(self.classes),
            embedding.position_embedding.num_embeddings,
            embedding.token_embedding.embedding_dim,
        )
        prompt = self.text.new_zeros(shape).requires_grad_()
        offset = self.text - self.model.embed(self.classes)  # the templates' effect, which is not tuned
        with embedding.token_embedding.register_forward_hook(lambda _module, _ids, tokens: tokens + prompt):
            self.update_variable(head(offset + self.model.embed(self.classes)), prompt)
            with torch.no_grad():
                return self.model.detections(boxes, head(offset + self.model.embed(self.classes)), size)


class Dpe:
    def __init__(
        self,
        model,
        classes,
        _pools,
        rate=6e-4,
        top_m=600,
        confident=0.1,
        min_score=0.3,
        shots=3,
        alpha=6.0,
        beta=5.0,
        alignment=0.5,
    ):
        self.model = model
        self.rate = rate
        self.top_m = top_m
        self.confident = confident
        self.min_score = min_score
        self.shots = shots
        self.alpha = alpha
        self.beta = beta
        self.alignment = alignment
        self.text, self.cache = model.embed_classes(classes), {}
        self.shift, self.count = torch.zeros_like(self.text), 1

    def update_cache(self, features, logits):
        entropies, (scores, labels) = entropy(logits.softmax(1)), logits.sigmoid().max(1)
        for label in labels[scores >= self.min_score].unique().tolist():
            row = entropies.masked_fill((labels != label) | (scores < self.min_score), math.inf).argmin()
            entries = [*self.cache.get(label, []), (entropies[row].item(), features[row])]
            self.cache[label] = sorted(entries, key=lambda entry: entry[0])[: self.shots]

    def compute_scores(self, head, rows, features, residuals):
        """Logits, and InfoNCE between the two kinds of prototype."""
        length = self.text.norm(dim=1, keepdim=True)
        text = F.normalize(self.text / length + self.shift + residuals[0], dim=1)
        logits, cached = head(text * length)[rows], sorted(self.cache)
        if not cached:
            return logits, 0
        means = torch.stack([sum(feature for _, feature in self.cache[label]) for label in cached])
        visual = F.normalize(F.normalize(means, dim=1) + residuals[1][cached], dim=1)
        logits[:, cached] += self.alpha * torch.exp(-self.beta * (1 - features[rows] @ visual.T))
        matches = torch.arange(len(cached), device=text.device)
        return logits, F.cross_entropy(visual @ text[cached].T / 0.01, matches)

    def __call__(self, image):
        network = self.model.model
        with torch.no_grad():
            grid, _ = network.image_embedder(self.model.prepare(image))
            regions = grid.flatten(1, 2)
            layers = network.class_head
            features = layers.dense0(regions[0])
            features = features / (features.norm(dim=-1, keepdim=True) + 1e-6)
            shift, scale = layers.logit_shift(regions[0]), F.elu(layers.logit_scale(regions[0])) + 1

            def head(text):
                return (features @ text.T + shift) * scale

            logits = head(self.text)
            rows = select_top(logits, self.top_m)
            self.update_cache(features[rows], logits[rows])
        residuals = self.text.new_zeros(2, *self.text.shape).requires_grad_()
        logits, misalignment = self.compute_scores(head, rows, features, residuals)
        entropy_loss = marginal_entropy(logits, self.confident)
        take_step(entropy_loss + self.alignment * misalignment, [residuals], self.rate)
        with torch.no_grad():
            logits, _ = self.compute_scores(head, slice(None), features, residuals)
            if entropy_loss < 0.1 * math.log(len(self.text)):
                self.count += 1
                self.shift += residuals[0] / self.count
            boxes = box_convert(network.box_predictor(regions, grid)[0], "cxcywh", "xyxy")
            return self.model.detections(boxes * max(image.size), logits, image.size[::-1])
