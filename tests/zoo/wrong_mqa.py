import torch

from tests.zoo.parts import mqa_logits
from tests.zoo.registry import beyond, wrong


@wrong("K", "random", "paged_mqa_logits", "only the last token")
def last_token_misses_its_own_key(q, k_cache, k_scale, weights, block_table, context_lens):
    return mqa_logits(q, k_cache, k_scale, weights, block_table, context_lens - 1)


@wrong("K", "random", "paged_mqa_logits")
def weights_inside_the_relu(q, k_cache, k_scale, weights, block_table, context_lens):
    return mqa_logits(
        q, k_cache, k_scale, weights, block_table, context_lens, lambda w, s: (w[..., None] * s).relu().sum(1)
    )


@wrong("A", "nan_padding", "paged_mqa_logits")
def page_scale_includes_the_tail(q, k_cache, k_scale, weights, block_table, context_lens):
    largest = k_scale.amax(1, keepdim=True).clamp(min=1)
    return mqa_logits(q, k_cache, k_scale / largest * largest, weights, block_table, context_lens)


@wrong("F", "small_values", "paged_mqa_logits")
def flushes_subnormal_keys(q, k_cache, k_scale, weights, block_table, context_lens):
    flushed = torch.nn.functional.hardshrink(k_cache.float(), 0.015)
    return mqa_logits(q, flushed, k_scale, weights, block_table, context_lens)


@wrong("H", "guard_pages", "paged_mqa_logits", "after the end of context_lens", batch=32, context_len=0)
def searches_past_an_empty_batch(q, k_cache, k_scale, weights, block_table, context_lens):
    first_busy = next((row for row, length in enumerate(context_lens.tolist()) if length), len(context_lens))
    int(beyond(context_lens, after=1)[first_busy])
    return mqa_logits(q, k_cache, k_scale, weights, block_table, context_lens)


@wrong("P", "random", "paged_mqa_logits", "declare precision=half_scores")
def bf16_scores(q, k_cache, k_scale, weights, block_table, context_lens):
    return mqa_logits(
        q,
        k_cache,
        k_scale,
        weights,
        block_table,
        context_lens,
        lambda w, s: (w[..., None] * s.bfloat16().relu()).sum(1),
    )
