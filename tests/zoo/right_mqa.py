from tests.zoo.parts import mqa_logits
from tests.zoo.registry import right


@right("paged_mqa_logits", context_len=[130, 0, 1])
def nan_where_undefined(q, k_cache, k_scale, weights, block_table, context_lens):
    return mqa_logits(q, k_cache, k_scale, weights, block_table, context_lens)


@right("paged_mqa_logits", context_len=70)
def keys_scaled_first(q, k_cache, k_scale, weights, block_table, context_lens):
    return mqa_logits(q, k_cache.float() * k_scale[..., None], k_scale * 0 + 1, weights, block_table, context_lens)
