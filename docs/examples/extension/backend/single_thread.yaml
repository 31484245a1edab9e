_target_: single_thread.SingleThread
like: cpu  # for its kernels
kernels:
  softmax: {mine: "my_library:softmax"}
faults: my_faults
