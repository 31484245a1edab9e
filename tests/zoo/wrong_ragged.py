import torch

from tests.zoo.ragged_parts import csa, hca, mla, ragged, store, swa, takes
from tests.zoo.registry import wrong

ONE_PADDING_INDEX = {"batch": 1, "q_len": 1, "context_len": 511, "top_k": 512}


@wrong("K", "random", "ragged_paged_attention")
@takes("ragged_paged_attention")
def sees_the_next_new_token(**x):
    return ragged(**x, ahead=1)


@wrong("K", "random", "dsv4_csa")
@wrong("K", "logit_shift", "dsv4_csa", **ONE_PADDING_INDEX)
@takes("dsv4_csa")
def padding_indices_counted(**x):
    return csa(**x, count_padding=True)


@wrong("K", "random", "dsv4_csa")
@takes("dsv4_csa")
def duplicates_counted_once(**x):
    return csa(**x, choose=set)


@wrong("K", "random", "dsv4_hca")
@wrong("K", "random", "dsv4_hca", batch=1, q_len=1, context_len=4096)
@takes("dsv4_hca")
def dropped_sink(sinks, **x):
    return hca(**x, sinks=torch.full_like(sinks, -torch.inf))


@wrong("K", "random", "dsv4_hca")
@takes("dsv4_hca")
def window_partial_taken_as_normalised(window_acc, **x):
    return hca(**x, window_acc=window_acc * x["window_l"][..., None])


@wrong("F", "sinks", "dsv4_hca", "NaN")
@takes("dsv4_hca")
def window_left_out_of_the_maximum(**x):
    return hca(**x) + 0 * (x["window_m"] - 10).exp()[..., None]


@wrong("K", "random", "dsv4_swa")
@wrong("K", "logit_shift", "dsv4_swa", window=1024, context_len=1100, batch=1, q_len=1, normalize=True)
@takes("dsv4_swa")
def sliding_window_one_too_wide(window, **x):
    return swa(**x, window=window + 1)


@wrong("H", "cache_update", "paged_mla", "new token 0 is not in page")
@takes("paged_mla")
def cache_write_to_the_wrong_slot(**x):
    new = torch.cat([x["new_kv_c"], x["new_k_pe"]], 1)
    return mla(**x)[0], store(x["kv_cache"], new, x["block_table"], x["context_lens"], x["cu_q_lens"], shift=1)


@wrong("H", "cache_update", "dsv4_swa", "was changed, though no token goes there")
@takes("dsv4_swa")
def clobbers_an_old_token(**x):
    *results, cache = swa(**x)
    cache[x["block_table"][0, 0], 0, 5] ^= 1
    return *results, cache


@wrong("X", "cache_update", "paged_mla")
@takes("paged_mla")
def never_stores(**x):
    return mla(**x)[0]
