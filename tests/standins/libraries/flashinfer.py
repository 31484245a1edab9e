"""A stand-in for FlashInfer's batch decode: a zeroed workspace, a plan in CSR form, and float16 by default."""

import torch

from tests.standins.attention import attend_paged
from tests.standins.tensors import host, need, on_device


class BatchDecodeWithPagedKVCacheWrapper:
    def __init__(self, float_workspace_buffer, kv_layout="NHD", *, use_tensor_cores=False):
        need(not host(float_workspace_buffer[::4099].contiguous())[0].any(), "the workspace must be zeroed")
        need(kv_layout == "NHD", "the stand-in takes NHD")
        self.tensor_cores = use_tensor_cores

    def plan(
        self,
        indptr,
        indices,
        last_page_len,
        num_qo_heads,
        num_kv_heads,
        head_dim,
        page_size,
        *,
        q_data_type=torch.float16,
        kv_data_type=None,
        sm_scale=None,
    ):
        indptr, indices, last = host(indptr, indices, last_page_len)
        need(indptr.dtype == indices.dtype == last.dtype == torch.int32, "index tensors must be int32")
        need(last.min() >= 1 and last.max() <= page_size and indptr[-1] == len(indices), "bad page lists")
        need(head_dim in (64, 128, 256, 512), "Unsupported head_dim")
        need(self.tensor_cores or num_qo_heads // num_kv_heads in (1, 2, 3, 4, 8), "Unsupported group_size")
        self.table = indices.split(indptr.diff().tolist())
        self.lengths = ((indptr.diff() - 1) * page_size + last).tolist()
        self.dtypes = (q_data_type, kv_data_type or q_data_type)
        self.scale = head_dim**-0.5 if sm_scale is None else sm_scale

    def run(self, q, paged_kv_cache):
        q, k_cache, v_cache = host(q, *paged_kv_cache)
        need((q.dtype, k_cache.dtype) == self.dtypes, "the dtypes are not those of the plan")
        return on_device(attend_paged(q, k_cache, v_cache, self.table, self.lengths, self.scale))
