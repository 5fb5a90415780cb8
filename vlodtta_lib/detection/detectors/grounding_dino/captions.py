"""Grounding DINO reads class names as captions, "cat. hot dog. ", and scores each of their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from vlodtta_lib.errors import UserError


@dataclass(frozen=True)
class Caption:
    """[CLS], then each phrase and its full stop, then [SEP]: L tokens for K phrases of up to S tokens."""

    ids: Tensor  # [1, L]
    positions: Tensor  # [1, L] they restart at each phrase
    attention_mask: Tensor  # [1, L, L] attention stays within a phrase
    spans: Tensor  # [K, S] the indices of each phrase's tokens
    span_mask: Tensor  # [K, S] false where `spans` is padding

    def average_phrases(self, tokens: Tensor) -> Tensor:
        """Average `tokens` [L, D] over each phrase: [K, D]."""
        return (tokens[self.spans] * self.span_mask[..., None]).sum(1) / self.span_mask.sum(1, keepdim=True)

    def compute_phrase_logits(self, token_logits: Tensor) -> Tensor:
        """Return the logit of the mean of the sigmoids of each phrase's tokens. [N, L] -> [N, K]"""
        logits = token_logits[:, self.spans]
        log_positive, log_negative = (
            F.logsigmoid(signed).masked_fill(~self.span_mask, -torch.inf).logsumexp(-1)
            for signed in (logits, -logits)
        )
        return log_positive - log_negative


def build_captions(
    texts: Sequence[str], tokenizer: Any, max_tokens: int, device: torch.device
) -> list[Caption]:
    """Pack `texts` in order into captions of at most `max_tokens` tokens. No text is truncated."""
    stop_id, question_id = tokenizer.convert_tokens_to_ids([".", "?"])
    separators = {stop_id, question_id, *tokenizer.all_special_ids} - {tokenizer.unk_token_id}
    encoded = tokenizer([text.replace("_", " ") for text in texts], add_special_tokens=False, verbose=False)
    chunks: list[list[list[int]]] = []
    free_tokens = 0
    for text, ids in zip(texts, encoded.input_ids, strict=True):
        phrase = [*(token for token in ids if token not in separators), stop_id]
        if not 1 < len(phrase) <= max_tokens - 2:
            raise UserError(
                f"Grounding DINO reads 1 to {max_tokens - 3} tokens of a class or prompt, "
                f"but {text[:60]!r} has {len(phrase) - 1}. Reword it."
            )
        if len(phrase) > free_tokens:
            chunks.append([])
            free_tokens = max_tokens - 2
        chunks[-1].append(phrase)
        free_tokens -= len(phrase)
    return [
        _build_caption([[tokenizer.cls_token_id], *chunk, [tokenizer.sep_token_id]], device)
        for chunk in chunks
    ]


def _build_caption(blocks: list[list[int]], device: torch.device) -> Caption:
    ids = torch.tensor([token for block in blocks for token in block])
    lengths = [len(block) for block in blocks]
    positions = torch.cat([torch.arange(length) for length in lengths])
    block_indices = torch.repeat_interleave(torch.tensor(lengths))
    word_indices = [block[:-1] for block in torch.arange(len(ids)).split(lengths)[1:-1]]
    spans = pad_sequence(word_indices, batch_first=True)
    fields = ids[None], positions[None], (block_indices[:, None] == block_indices)[None], spans, spans > 0
    return Caption(*(field.to(device) for field in fields))
