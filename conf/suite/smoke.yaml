# Every op and every option, at sizes that take seconds.
- paged_decode
- {name: paged_ragged, case: paged_decode, dtype: float16, context_len: [300, 0, 17, 128]}
- attention
- {name: attention_causal, case: attention, causal: true, q_len: 33, kv_len: 200, return_lse: true}
- {name: attention_window, case: attention, causal: true, window: 40, bias: true, layout: NHD}
- gemm
- {name: gemm_strided, case: gemm, dtype: float32, m: 65, strided: true}
- grouped_gemm
- {name: grouped_uneven, case: grouped_gemm, group_sizes: [100, 0, 27, 1]}
