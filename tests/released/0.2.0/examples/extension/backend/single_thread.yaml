_target_: single_thread.SingleThread
like: cpu  # for its kernels
