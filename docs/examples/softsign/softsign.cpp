#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <cmath>

// Wrong: it works on eight elements at a time, and leaves the last few as they were.
at::Tensor softsign(const at::Tensor& input) {
  at::Tensor x = input.contiguous(), out = x.clone();
  const float* from = x.data_ptr<float>();
  float* to = out.data_ptr<float>();
  const int64_t count = x.numel() / 8 * 8;
  for (int64_t i = 0; i < count; i++) to[i] = from[i] / (1 + std::fabs(from[i]));
  return out;
}

TORCH_LIBRARY(example, library) { library.def("softsign", softsign); }
