"""A detector's first pass as figures show it. It is cached in the store, so a second run loads no model."""

from dataclasses import replace

import numpy as np
import torch

from vlodtta_lib.data import Sample
from vlodtta_lib.detection import ips, iwe
from vlodtta_lib.detection.episode import Episode
from vlodtta_lib.experiments.cells import Cell
from vlodtta_lib.experiments.runner import cache_arrays, load_cell_components


def inspect_first_pass(cell: Cell, sample: Sample, device: str, precision: str) -> dict[str, np.ndarray]:
    """Return what `vlod-tta` computes on one image before its step, with the cell's detector and classes.

    For the top M proposals, best first: `boxes`, `labels`, `scores`, and `clusters` (each one's best member).
    For the prompts [K, T]: `relevance`, and which are `selected`.
    """
    cell = replace(cell, method="vlod-tta", settings={})

    @torch.no_grad()
    def compute() -> dict[str, np.ndarray]:
        detector, vocabulary, method = load_cell_components(cell, device, precision)
        proposals = Episode(detector, vocabulary, [sample.load()]).initial_proposals
        top = proposals.top(method.top_m)
        logits, labels = top.logits().max(-1)
        clusters = iwe.compute_reachability(iwe.iou_graph(top.boxes, labels, method.theta)).byte().argmax(-1)
        feature = proposals.mean_feature()
        relevance = ips.prompt_relevance(feature, vocabulary.prompts, torch.zeros_like(feature))
        indices, weights = ips.select_prompts(relevance, vocabulary.prompt_mask, method.rho)
        tensors = {"boxes": top.boxes, "labels": labels, "scores": logits.sigmoid(), "clusters": clusters}
        tensors["selected"] = torch.zeros_like(relevance).scatter(-1, indices, weights[None]) > 0
        tensors["relevance"] = relevance.masked_fill(~vocabulary.prompt_mask, torch.nan)
        return {name: value[0].cpu().numpy() for name, value in tensors.items()}

    return cache_arrays(cell, f"first pass {sample.key}", compute, device, precision)
