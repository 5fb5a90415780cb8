"""From scored proposals to detections. A detector has one post-processing, used for every method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from vlodtta_lib.detection.proposals import Detections


@dataclass(frozen=True)
class Postprocessing:
    """Class-wise NMS over every (box, class) pair above `min_score`. The defaults are YOLO-World's."""

    min_score: float = 0.001
    nms_iou: float | None = 0.7
    max_candidates: int = 30_000
    max_detections: int = 300

    def __call__(self, boxes: Tensor, logits: Tensor, size: tuple[int, int]) -> Detections:
        """Process one image: `boxes` [N, 4], `logits` [N, K], `size` (height, width)."""
        return self.process_batch(boxes[None], logits[None], [size])[0]

    def process_batch(
        self, boxes: Tensor, logits: Tensor, sizes: Sequence[tuple[int, int]]
    ) -> list[Detections]:
        """Process a batch: `boxes` [B, N, 4], `logits` [B, N, K], and each image's (height, width)."""
        return self._process_candidates(boxes, logits, sizes, 3 * self.max_detections)

    @torch.no_grad()
    def _process_candidates(
        self, boxes: Tensor, logits: Tensor, sizes: Sequence[tuple[int, int]], candidate_count: int
    ) -> list[Detections]:
        """Run NMS on each image's top `candidate_count` pairs, and on more where that yields too few.

        Only a higher-scoring box can suppress a box, so the result equals that of NMS on all candidates.
        """
        candidate_count = min(candidate_count, self.max_candidates)
        table = self._select_candidates(boxes, logits, candidate_count).cpu().numpy()
        results = []
        for index, (height, width) in enumerate(sizes):
            is_candidate, is_selected = table[index, :, 6:].T.astype(bool)
            rows = table[index, is_selected][: self.max_detections]
            is_exhausted = is_candidate.sum() < candidate_count or candidate_count == self.max_candidates
            if is_exhausted or len(rows) == self.max_detections:
                corners = rows[:, :4].clip(0, [width, height] * 2).astype(np.float32)
                results.append(
                    Detections(corners, rows[:, 4].astype(np.float32), rows[:, 5].astype(np.int64))
                )
            else:
                image = slice(index, index + 1)
                results += self._process_candidates(
                    boxes[image], logits[image], sizes[image], 4 * candidate_count
                )
        return results

    def _select_candidates(self, boxes: Tensor, logits: Tensor, count: int) -> Tensor:
        """Return the top `count` pairs as one tensor [B, count, 8], so that a GPU makes one transfer.

        Columns: four corners, score, label, whether the score exceeds `min_score`, whether NMS selected it.
        """
        image_count, proposal_count, class_count = logits.shape
        image_indices = torch.arange(image_count, device=logits.device)[:, None]
        top_proposals = logits.amax(-1).topk(min(count, proposal_count)).indices
        pair_logits = logits[image_indices, top_proposals].flatten(1)
        top_logits, top_pairs = pair_logits.topk(min(count, pair_logits.shape[1]))
        labels = top_pairs % class_count
        corners = boxes[image_indices, top_proposals.gather(1, top_pairs // class_count)]

        min_logit = math.log(self.min_score / (1 - self.min_score)) if self.min_score else -math.inf
        is_candidate = is_selected = top_logits > min_logit
        if self.nms_iou is not None:
            [candidates] = is_candidate.flatten().nonzero(as_tuple=True)
            groups = (image_indices * class_count + labels).flatten()[candidates]
            # batched_nms shifts each group by its index: float64 keeps the shifted coordinates precise.
            candidate_boxes = corners.flatten(0, 1)[candidates].double()
            selected = batched_nms(candidate_boxes, -candidates.double(), groups, self.nms_iou)
            is_selected = torch.zeros_like(is_candidate).flatten().index_fill(0, candidates[selected], True)
            is_selected = is_selected.view_as(is_candidate)
        columns = torch.stack([top_logits.sigmoid(), labels, is_candidate, is_selected], -1)
        return torch.cat([corners, columns], -1)
